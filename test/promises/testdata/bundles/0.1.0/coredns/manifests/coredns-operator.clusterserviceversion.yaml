# Written by 'operon package --format bundle', which will replace this file.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  annotations:
    alm-examples: |-
      [
        {
          "apiVersion": "addons.operon.dev/v1alpha1",
          "kind": "CoreDNS",
          "metadata": {
            "name": "cluster-dns",
            "namespace": "kube-system"
          },
          "spec": {
            "channel": "stable",
            "clusterDNS": true
          }
        }
      ]
    capabilities: Basic Install
    categories: Networking
    containerImage: localhost/operon:v0.1.0
    description: Runs the cluster's DNS, and other DNS servers beside it.
  name: coredns-operator.v0.1.0
spec:
  customresourcedefinitions:
    owned:
    - description: 'CoreDNS is a set of DNS servers behind one Service: the cluster''s DNS, or another beside it.'
      displayName: CoreDNS
      kind: CoreDNS
      name: corednses.addons.operon.dev
      version: v1alpha1
  description: |
    Runs the cluster's DNS, and other DNS servers beside it.

    It installs on a cluster that has no DNS, or takes over from kubeadm's with no outage. A Corefile is parsed before it
    is applied and migrated between versions, and one that does not start never replaces one that serves.
  displayName: CoreDNS
  icon:
  - base64data: PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciIHZpZXdCb3g9IjAgMCA0OCA0OCI+PHJlY3Qgd2lkdGg9IjQ4IiBoZWlnaHQ9IjQ4IiByeD0iMTAiIGZpbGw9IiM2YTQ1YzkiLz48ZyBmaWxsPSJub25lIiBzdHJva2U9IiNmZmYiIHN0cm9rZS13aWR0aD0iMi4yIj48Y2lyY2xlIGN4PSIyNCIgY3k9IjI0IiByPSIxMyIvPjxlbGxpcHNlIGN4PSIyNCIgY3k9IjI0IiByeD0iNS41IiByeT0iMTMiLz48cGF0aCBkPSJNMTIgMTkuNWgyNE0xMiAyOC41aDI0Ii8+PC9nPjwvc3ZnPgo=
    mediatype: image/svg+xml
  install:
    spec:
      clusterPermissions:
      - rules:
        # Follow each Service that some CoreDNS refers to.
        - apiGroups: [""]
          resources: [services]
          verbs: [get, list, watch]
        # Keep each ClusterRole of the release.
        - apiGroups: [rbac.authorization.k8s.io]
          resources: [clusterroles]
          verbs: [get, list, watch, create, patch, delete]
        # Keep each ClusterRoleBinding of the release.
        - apiGroups: [rbac.authorization.k8s.io]
          resources: [clusterrolebindings]
          verbs: [get, list, watch, create, patch, delete]
        # Hold what a role of the release grants, in order to grant it.
        - apiGroups: [multicluster.x-k8s.io]
          resources: [serviceimports]
          verbs: [list, watch]
        # Hold what a role of the release grants, in order to grant it.
        - apiGroups: [""]
          resources: [pods]
          verbs: [list, watch]
        # Hold what a role of the release grants, in order to grant it.
        - apiGroups: [""]
          resources: [services, namespaces]
          verbs: [list, watch]
        # Hold what a role of the release grants, in order to grant it.
        - apiGroups: [discovery.k8s.io]
          resources: [endpointslices]
          verbs: [list, watch]
        # A marker in service.go asks for it.
        - apiGroups: [networking.k8s.io]
          resources: [servicecidrs]
          verbs: [list]
        serviceAccountName: coredns-operator
      deployments:
      - label:
          app.kubernetes.io/name: coredns-operator
          operon.dev/operator: coredns-operator
        name: coredns-operator
        spec:
          replicas: 1
          selector:
            matchLabels:
              app.kubernetes.io/name: coredns-operator
              operon.dev/operator: coredns-operator
          strategy: {}
          template:
            metadata:
              labels:
                app.kubernetes.io/name: coredns-operator
                operon.dev/operator: coredns-operator
            spec:
              containers:
              - args:
                - serve
                - coredns-operator
                env:
                - name: POD_NAMESPACE
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.namespace
                - name: POD_UID
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.uid
                - name: WATCH_NAMESPACE
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.annotations['olm.targetNamespaces']
                image: localhost/operon:v0.1.0
                livenessProbe:
                  httpGet:
                    path: /healthz
                    port: health
                  initialDelaySeconds: 15
                  timeoutSeconds: 5
                name: operator
                ports:
                - containerPort: 8080
                  name: metrics
                - containerPort: 8081
                  name: health
                readinessProbe:
                  httpGet:
                    path: /readyz
                    port: health
                resources:
                  requests:
                    cpu: 10m
                    memory: 128Mi
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities:
                    drop:
                    - ALL
                  readOnlyRootFilesystem: true
                volumeMounts:
                - mountPath: /tmp
                  name: scratch
              securityContext:
                runAsNonRoot: true
                seccompProfile:
                  type: RuntimeDefault
              serviceAccountName: coredns-operator
              tolerations:
              - key: CriticalAddonsOnly
                operator: Exists
              - effect: NoSchedule
                key: node-role.kubernetes.io/control-plane
              volumes:
              - emptyDir: {}
                name: scratch
      permissions:
      - rules:
        # Watch each CoreDNS.
        # Add and remove the finalizer of each CoreDNS.
        - apiGroups: [addons.operon.dev]
          resources: [corednses]
          verbs: [get, list, watch, patch]
        # Report the status of each CoreDNS.
        - apiGroups: [addons.operon.dev]
          resources: [corednses/status]
          verbs: [update, patch]
        # Follow each Deployment that some CoreDNS refers to.
        # Keep each Deployment of the release.
        - apiGroups: [apps]
          resources: [deployments]
          verbs: [get, list, watch, create, patch, delete]
        # Follow each ConfigMap that some CoreDNS refers to.
        # Keep each ConfigMap of the release.
        - apiGroups: [""]
          resources: [configmaps]
          verbs: [get, list, watch, create, patch, delete]
        # Let the deletion of each CoreDNS wait for its children. Some clusters demand this for blockOwnerDeletion.
        - apiGroups: [addons.operon.dev]
          resources: [corednses/finalizers]
          verbs: [update]
        # Record Events.
        - apiGroups: [events.k8s.io]
          resources: [events]
          verbs: [create]
        # Keep each object's revisions, and take over the records of a Helm release that is handed to it.
        - apiGroups: [""]
          resources: [secrets]
          verbs: [get, list, create, patch, delete]
        # Keep each PodDisruptionBudget of the release.
        - apiGroups: [policy]
          resources: [poddisruptionbudgets]
          verbs: [get, list, watch, create, patch, delete]
        # Keep each Service of the release.
        - apiGroups: [""]
          resources: [services]
          verbs: [get, list, watch, create, patch, delete]
        # Keep each ServiceAccount of the release.
        - apiGroups: [""]
          resources: [serviceaccounts]
          verbs: [get, list, watch, create, patch, delete]
        # Keep each ServiceMonitor of the release.
        - apiGroups: [monitoring.coreos.com]
          resources: [servicemonitors]
          verbs: [get, list, watch, create, patch, delete]
        # A marker in rollout.go asks for it.
        - apiGroups: [apps]
          resources: [replicasets]
          verbs: [list]
        # A marker in rollout.go asks for it.
        - apiGroups: [""]
          resources: [pods]
          verbs: [list]
        # Read the login of a source of releases, and keep the last good copy of what it offered.
        - apiGroups: [""]
          resources: [secrets]
          verbs: [get, list, create, update, delete]
        # Create the leader lease. RBAC cannot limit a create to one name.
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [create]
        # Hold the leader lease.
        - apiGroups: [coordination.k8s.io]
          resourceNames: [coredns-operator]
          resources: [leases]
          verbs: [get, update]
        serviceAccountName: coredns-operator
    strategy: deployment
  installModes:
  - supported: false
    type: OwnNamespace
  - supported: false
    type: SingleNamespace
  - supported: false
    type: MultiNamespace
  - supported: true
    type: AllNamespaces
  keywords:
  - dns
  - coredns
  - add-on
  maturity: alpha
  provider:
    name: Operon
  relatedImages:
  - image: localhost/operon:v0.1.0
    name: operator
  version: 0.1.0
