# Written by 'operon package --format bundle', which will replace this file.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  annotations:
    alm-examples: |-
      [
        {
          "apiVersion": "mysql.operon.dev/v1alpha1",
          "kind": "MySQLUser",
          "metadata": {
            "name": "app"
          },
          "spec": {
            "connectionSecretRef": {
              "name": "mysql-admin"
            },
            "grants": [
              {
                "database": "shop",
                "privileges": [
                  "SELECT",
                  "INSERT"
                ]
              }
            ],
            "username": "app"
          }
        }
      ]
    capabilities: Basic Install
    categories: Database
    containerImage: localhost/operon:v0.1.0
    description: Keeps accounts, grants and passwords on MySQL and MariaDB servers.
  name: mysql-user-operator.v0.1.0
spec:
  customresourcedefinitions:
    owned:
    - description: |-
        MySQLUser is a user of a MySQL or MariaDB server, with an account for each of its hosts.
        Clients find its host, port, username and password in the Secret NAME-credentials.
      displayName: MySQLUser
      kind: MySQLUser
      name: mysqlusers.mysql.operon.dev
      version: v1alpha1
  description: |
    Keeps accounts, grants and passwords on MySQL and MariaDB servers.

    The servers may run anywhere. It rotates passwords, repairs what is changed by hand, and touches no account that it
    does not own. Clients find their credentials in the Secret `NAME-credentials`.
  displayName: MySQL users
  icon:
  - base64data: PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciIHZpZXdCb3g9IjAgMCA0OCA0OCI+PHJlY3Qgd2lkdGg9IjQ4IiBoZWlnaHQ9IjQ4IiByeD0iMTAiIGZpbGw9IiMwZjdkODMiLz48ZyBmaWxsPSJub25lIiBzdHJva2U9IiNmZmYiIHN0cm9rZS13aWR0aD0iMi4yIj48ZWxsaXBzZSBjeD0iMjEiIGN5PSIxNCIgcng9IjEwIiByeT0iNCIvPjxwYXRoIGQ9Ik0xMSAxNHYxN2MwIDIuMiA0LjUgNCAxMCA0aDJNMTEgMjIuNWMwIDIuMiA0LjUgNCAxMCA0aDNNMzEgMTR2NiIvPjwvZz48Y2lyY2xlIGN4PSIzMyIgY3k9IjI3IiByPSIzLjYiIGZpbGw9IiNmZmQ4OGEiLz48cGF0aCBkPSJNMjYgMzhhNyA2IDAgMCAxIDE0IDB6IiBmaWxsPSIjZmZkODhhIi8+PC9zdmc+Cg==
    mediatype: image/svg+xml
  install:
    spec:
      deployments:
      - label:
          app.kubernetes.io/name: mysql-user-operator
          operon.dev/operator: mysql-user-operator
        name: mysql-user-operator
        spec:
          replicas: 1
          selector:
            matchLabels:
              app.kubernetes.io/name: mysql-user-operator
              operon.dev/operator: mysql-user-operator
          strategy: {}
          template:
            metadata:
              labels:
                app.kubernetes.io/name: mysql-user-operator
                operon.dev/operator: mysql-user-operator
            spec:
              containers:
              - args:
                - serve
                - mysql-user-operator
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
              securityContext:
                runAsNonRoot: true
                seccompProfile:
                  type: RuntimeDefault
              serviceAccountName: mysql-user-operator
      permissions:
      - rules:
        # Watch each MySQLUser.
        # Add and remove the finalizer of each MySQLUser.
        - apiGroups: [mysql.operon.dev]
          resources: [mysqlusers]
          verbs: [get, list, watch, patch]
        # Report the status of each MySQLUser.
        - apiGroups: [mysql.operon.dev]
          resources: [mysqlusers/status]
          verbs: [update, patch]
        # Keep each Secret that belongs to one MySQLUser.
        # Follow each Secret that some MySQLUser refers to.
        - apiGroups: [""]
          resources: [secrets]
          verbs: [get, list, watch, create, patch, delete]
        # Let the deletion of each MySQLUser wait for its children. Some clusters demand this for blockOwnerDeletion.
        - apiGroups: [mysql.operon.dev]
          resources: [mysqlusers/finalizers]
          verbs: [update]
        # Record Events.
        - apiGroups: [events.k8s.io]
          resources: [events]
          verbs: [create]
        # Create the leader lease. RBAC cannot limit a create to one name.
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [create]
        # Hold the leader lease.
        - apiGroups: [coordination.k8s.io]
          resourceNames: [mysql-user-operator]
          resources: [leases]
          verbs: [get, update]
        serviceAccountName: mysql-user-operator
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
  - mysql
  - mariadb
  - database
  - user
  - password
  maturity: alpha
  provider:
    name: Operon
  relatedImages:
  - image: localhost/operon:v0.1.0
    name: operator
  version: 0.1.0
