# Written by 'operon package --format bundle', which will replace this file.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  annotations:
    alm-examples: |-
      [
        {
          "apiVersion": "etcd.operon.dev/v1alpha1",
          "kind": "EtcdBackup",
          "metadata": {
            "name": "demo"
          },
          "spec": {
            "clusterName": "demo"
          }
        },
        {
          "apiVersion": "etcd.operon.dev/v1alpha1",
          "kind": "EtcdCluster",
          "metadata": {
            "name": "demo"
          },
          "spec": {
            "size": 3
          }
        },
        {
          "apiVersion": "etcd.operon.dev/v1alpha1",
          "kind": "EtcdRestore",
          "metadata": {
            "name": "demo"
          },
          "spec": {
            "backupName": "demo",
            "clusterName": "demo"
          }
        }
      ]
    capabilities: Basic Install
    categories: Database
    containerImage: localhost/operon:v0.1.0
    description: 'Runs etcd clusters: resizes, repairs, upgrades, backs up and restores them.'
  name: etcd-operator.v0.1.0
spec:
  customresourcedefinitions:
    owned:
    - description: |-
        EtcdBackup takes one snapshot of a cluster, into that cluster's repository. It is Ready once the snapshot is stored
        and verified. Deleting it leaves the file.
      displayName: EtcdBackup
      kind: EtcdBackup
      name: etcdbackups.etcd.operon.dev
      version: v1alpha1
    - description: |-
        EtcdCluster is an etcd cluster, with mutual TLS by default. Clients find its endpoints and their
        credentials in the Secret NAME-client.
      displayName: EtcdCluster
      kind: EtcdCluster
      name: etcdclusters.etcd.operon.dev
      version: v1alpha1
    - description: |-
        EtcdRestore replaces the data of a cluster with a snapshot, once. It is Ready when the cluster has switched to that data.
        A snapshot that is damaged is refused with nothing touched.
      displayName: EtcdRestore
      kind: EtcdRestore
      name: etcdrestores.etcd.operon.dev
      version: v1alpha1
  description: |
    Runs etcd clusters: resizes, repairs, upgrades, backs up and restores them.

    It grows and shrinks them through learners, restarts a member on its data, and replaces one whose data is gone.
    Backups go to a claim or to S3, on a schedule or on demand.
    Clients find the endpoints and their mutual TLS credentials in the Secret `NAME-client`.
  displayName: etcd
  icon:
  - base64data: PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciIHZpZXdCb3g9IjAgMCA0OCA0OCI+PHJlY3Qgd2lkdGg9IjQ4IiBoZWlnaHQ9IjQ4IiByeD0iMTAiIGZpbGw9IiMyYjdiYzQiLz48cGF0aCBkPSJNMjQgMTQgMTMuNSAzMmgyMXoiIGZpbGw9Im5vbmUiIHN0cm9rZT0iI2JmZTBmZiIgc3Ryb2tlLXdpZHRoPSIyIi8+PGcgZmlsbD0iI2ZmZiI+PGNpcmNsZSBjeD0iMjQiIGN5PSIxNCIgcj0iNS41Ii8+PGNpcmNsZSBjeD0iMTMuNSIgY3k9IjMyIiByPSI0LjUiLz48Y2lyY2xlIGN4PSIzNC41IiBjeT0iMzIiIHI9IjQuNSIvPjwvZz48L3N2Zz4K
    mediatype: image/svg+xml
  install:
    spec:
      deployments:
      - label:
          app.kubernetes.io/name: etcd-operator
          operon.dev/operator: etcd-operator
        name: etcd-operator
        spec:
          replicas: 1
          selector:
            matchLabels:
              app.kubernetes.io/name: etcd-operator
              operon.dev/operator: etcd-operator
          strategy: {}
          template:
            metadata:
              labels:
                app.kubernetes.io/name: etcd-operator
                operon.dev/operator: etcd-operator
            spec:
              containers:
              - args:
                - serve
                - etcd-operator
                env:
                - name: RELATED_IMAGE_OPERON
                  value: localhost/operon:v0.1.0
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
              serviceAccountName: etcd-operator
              volumes:
              - emptyDir: {}
                name: scratch
      permissions:
      - rules:
        # Watch each EtcdCluster.
        # Add and remove the finalizer of each EtcdCluster.
        # Follow each EtcdCluster that some EtcdBackup refers to.
        # Follow each EtcdCluster that some EtcdRestore refers to.
        - apiGroups: [etcd.operon.dev]
          resources: [etcdclusters]
          verbs: [get, list, watch, patch]
        # Report the status of each EtcdCluster.
        - apiGroups: [etcd.operon.dev]
          resources: [etcdclusters/status]
          verbs: [update, patch]
        # Keep each Secret that belongs to one EtcdCluster.
        # A marker in engine.go asks for it.
        - apiGroups: [""]
          resources: [secrets]
          verbs: [get, list, watch, create, patch, delete, update]
        # Keep each Service that belongs to one EtcdCluster.
        - apiGroups: [""]
          resources: [services]
          verbs: [get, list, watch, create, patch, delete]
        # Keep each PodDisruptionBudget that belongs to one EtcdCluster.
        - apiGroups: [policy]
          resources: [poddisruptionbudgets]
          verbs: [get, list, watch, create, patch, delete]
        # Keep each EtcdRestore that belongs to one EtcdCluster.
        # Watch each EtcdRestore.
        - apiGroups: [etcd.operon.dev]
          resources: [etcdrestores]
          verbs: [get, list, watch, create, patch, delete]
        # Let the deletion of each EtcdCluster wait for its children. Some clusters demand this for blockOwnerDeletion.
        - apiGroups: [etcd.operon.dev]
          resources: [etcdclusters/finalizers]
          verbs: [update]
        # Record Events.
        - apiGroups: [events.k8s.io]
          resources: [events]
          verbs: [create]
        # Watch each EtcdBackup.
        # Follow each EtcdBackup that some EtcdRestore refers to.
        - apiGroups: [etcd.operon.dev]
          resources: [etcdbackups]
          verbs: [get, list, watch]
        # Report the status of each EtcdBackup.
        - apiGroups: [etcd.operon.dev]
          resources: [etcdbackups/status]
          verbs: [update, patch]
        # Report the status of each EtcdRestore.
        - apiGroups: [etcd.operon.dev]
          resources: [etcdrestores/status]
          verbs: [update, patch]
        # A marker in engine.go asks for it.
        - apiGroups: [""]
          resources: [pods]
          verbs: [get, list, watch, create, patch, delete]
        # A marker in engine.go asks for it.
        - apiGroups: [""]
          resources: [pods/log]
          verbs: [get]
        # A marker in engine.go asks for it.
        - apiGroups: [""]
          resources: [persistentvolumeclaims]
          verbs: [get, list, create, update, delete]
        # Create the leader lease. RBAC cannot limit a create to one name.
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [create]
        # Hold the leader lease.
        - apiGroups: [coordination.k8s.io]
          resourceNames: [etcd-operator]
          resources: [leases]
          verbs: [get, update]
        serviceAccountName: etcd-operator
    strategy: deployment
  installModes:
  - supported: true
    type: OwnNamespace
  - supported: true
    type: SingleNamespace
  - supported: true
    type: MultiNamespace
  - supported: true
    type: AllNamespaces
  keywords:
  - etcd
  - key-value
  - database
  - raft
  maturity: alpha
  provider:
    name: Operon
  relatedImages:
  - image: localhost/operon:v0.1.0
    name: operator
  version: 0.1.0
