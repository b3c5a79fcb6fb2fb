# Written by 'operon package --format bundle', which will replace this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdclusters.etcd.operon.dev
spec:
  group: etcd.operon.dev
  names:
    kind: EtcdCluster
    listKind: EtcdClusterList
    plural: etcdclusters
    shortNames:
    - etcd
    singular: etcdcluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.size
      name: Size
      type: integer
    - jsonPath: .status.healthyVoters
      name: Healthy
      type: integer
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.lastBackup.takenAt
      name: Backup
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Attention")].reason
      name: Attention
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Attention")].message
      name: Advice
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          EtcdCluster is an etcd cluster, with mutual TLS by default. Clients find its endpoints and their
          credentials in the Secret NAME-client.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: Spec is the cluster that is wanted.
            properties:
              adopt:
                description: Adopt names a running cluster that a new one joins and
                  replaces, in place of starting empty.
                properties:
                  retire:
                    description: Retire says that clients no longer need the old members,
                      which are then taken out one at a time.
                    type: boolean
                  secretRef:
                    description: SecretRef names a Secret whose key endpoints has
                      client URLs of that cluster, with commas between.
                    properties:
                      name:
                        description: Name is the name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              backup:
                description: Backup says where snapshots go, when they are taken and
                  which are kept.
                properties:
                  encryption:
                    description: Encryption has snapshots encrypted with age.
                    properties:
                      secretRef:
                        description: |-
                          SecretRef names a Secret whose key keys.txt is a file such as age-keygen writes.
                          With public keys alone, snapshots can be taken and cannot be restored.
                        properties:
                          name:
                            description: Name is the name of the object.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  folder:
                    description: Folder is on a claim. Under operon up it is DIR/backups/NAMESPACE/CLAIM/PATH.
                    properties:
                      claimName:
                        description: |-
                          ClaimName names a claim whose annotation etcd.operon.dev/usable-by names the cluster.
                          The default is NAME-backups, which is made when it is first needed.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      path:
                        description: Path is relative to the claim's root. None of
                          its parts starts with a dot.
                        maxLength: 200
                        pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)*$
                        type: string
                    type: object
                  retention:
                    description: Retention says which scheduled backups are kept.
                      The default is all. No others are ever deleted.
                    properties:
                      count:
                        description: Count is how many to keep.
                        format: int32
                        minimum: 1
                        type: integer
                      maxAge:
                        description: MaxAge is how long to keep each.
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of 1s or more, such as 720h
                          rule: duration(self) >= duration('1s')
                    type: object
                  s3:
                    description: S3 is in a bucket.
                    properties:
                      prefix:
                        description: Prefix is a folder beneath the Secret's own prefix.
                          None of its parts starts with a dot.
                        maxLength: 200
                        pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)*$
                        type: string
                      secretRef:
                        description: |-
                          SecretRef names a Secret with the keys endpoint, bucket, accessKeyID and secretAccessKey.
                          It may also have region, prefix, sessionToken and ca.crt.
                        properties:
                          name:
                            description: Name is the name of the object.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  schedule:
                    description: |-
                      Schedule is a cron expression in UTC, such as "0 */6 * * *", "@daily" or "@every 30m".
                      Without it, snapshots are taken only for an EtcdBackup and before a change of version.
                    maxLength: 128
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set folder or s3, not both
                  rule: '!has(self.folder) || !has(self.s3)'
              image:
                description: |-
                  Image holds that version of etcd at /usr/local/bin/etcd. The default is the operator's own image if that has
                  the version, and otherwise the official one. Any other needs the allowance of the operator's administrator.
                maxLength: 512
                pattern: ^[a-z0-9][-A-Za-z0-9_.:/@]*$
                type: string
              pod:
                description: |-
                  Pod has the settings of the members' Pods. A change restarts them one at a time.
                  Under operon up, members are processes and it has no effect.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations are added to each Pod.
                    maxProperties: 32
                    type: object
                  imagePullSecrets:
                    description: ImagePullSecrets name the Secrets with which images
                      are pulled.
                    items:
                      description: A Reference names an object in the same namespace,
                        whose annotation etcd.operon.dev/usable-by names the cluster.
                      properties:
                        name:
                          description: Name is the name of the object.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 4
                    type: array
                    x-kubernetes-list-type: atomic
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels are added to each Pod.
                    maxProperties: 32
                    type: object
                  nodeAffinity:
                    description: NodeAffinity is a finer choice of nodes.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: |-
                          The scheduler will prefer to schedule pods to nodes that satisfy
                          the affinity expressions specified by this field, but it may choose
                          a node that violates one or more of the expressions. The node that is
                          most preferred is the one with the greatest sum of weights, i.e.
                          for each node that meets all of the scheduling requirements (resource
                          request, requiredDuringScheduling affinity expressions, etc.),
                          compute a sum by iterating through the elements of this field and adding
                          "weight" to the sum if the node matches the corresponding matchExpressions; the
                          node(s) with the highest sum are the most preferred.
                        items:
                          description: |-
                            An empty preferred scheduling term matches all objects with implicit weight 0
                            (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is also a no-op).
                          properties:
                            preference:
                              description: A node selector term, associated with the
                                corresponding weight.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements
                                    by node's labels.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
                                        type: string
                                      operator:
                                        description: |-
                                          Represents a key's relationship to a set of values.
                                          Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: |-
                                          An array of string values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                          the values array must be empty. If the operator is Gt or Lt, the values
                                          array must have a single element, which will be interpreted as an integer.
                                          This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                        x-kubernetes-list-type: atomic
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                  x-kubernetes-list-type: atomic
                                matchFields:
                                  description: A list of node selector requirements
                                    by node's fields.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
                                        type: string
                                      operator:
                                        description: |-
                                          Represents a key's relationship to a set of values.
                                          Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: |-
                                          An array of string values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                          the values array must be empty. If the operator is Gt or Lt, the values
                                          array must have a single element, which will be interpreted as an integer.
                                          This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                        x-kubernetes-list-type: atomic
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                  x-kubernetes-list-type: atomic
                              type: object
                              x-kubernetes-map-type: atomic
                            weight:
                              description: Weight associated with matching the corresponding
                                nodeSelectorTerm, in the range 1-100.
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: |-
                          If the affinity requirements specified by this field are not met at
                          scheduling time, the pod will not be scheduled onto the node.
                          If the affinity requirements specified by this field cease to be met
                          at some point during pod execution (e.g. due to an update), the system
                          may or may not try to eventually evict the pod from its node.
                        properties:
                          nodeSelectorTerms:
                            description: Required. A list of node selector terms.
                              The terms are ORed.
                            items:
                              description: |-
                                A null or empty node selector term matches no objects. The requirements of
                                them are ANDed.
                                The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements
                                    by node's labels.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
                                        type: string
                                      operator:
                                        description: |-
                                          Represents a key's relationship to a set of values.
                                          Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: |-
                                          An array of string values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                          the values array must be empty. If the operator is Gt or Lt, the values
                                          array must have a single element, which will be interpreted as an integer.
                                          This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                        x-kubernetes-list-type: atomic
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                  x-kubernetes-list-type: atomic
                                matchFields:
                                  description: A list of node selector requirements
                                    by node's fields.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
                                        type: string
                                      operator:
                                        description: |-
                                          Represents a key's relationship to a set of values.
                                          Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                        type: string
                                      values:
                                        description: |-
                                          An array of string values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                          the values array must be empty. If the operator is Gt or Lt, the values
                                          array must have a single element, which will be interpreted as an integer.
                                          This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                        x-kubernetes-list-type: atomic
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                  x-kubernetes-list-type: atomic
                              type: object
                              x-kubernetes-map-type: atomic
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - nodeSelectorTerms
                        type: object
                        x-kubernetes-map-type: atomic
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: NodeSelector has labels that a member's node must
                      have.
                    maxProperties: 32
                    type: object
                  priorityClassName:
                    description: PriorityClassName is the class of each Pod.
                    maxLength: 253
                    type: string
                  resources:
                    description: Resources are those of etcd's container.
                    properties:
                      limits:
                        description: Limits are the most that it may use.
                        properties:
                          cpu:
                            allOf:
                            - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            - pattern: ^[0-9]{1,15}([.][0-9]{1,9})?(m|k|[MGT]|[KMGT]i)?$
                            anyOf:
                            - type: integer
                            - type: string
                            description: CPU is a number of processors, such as 2
                              or 500m.
                            x-kubernetes-int-or-string: true
                          memory:
                            allOf:
                            - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            - pattern: ^[0-9]{1,15}([.][0-9]{1,9})?(m|k|[MGT]|[KMGT]i)?$
                            anyOf:
                            - type: integer
                            - type: string
                            description: Memory is a number of bytes, such as 512Mi.
                            x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        description: Requests are set aside for it.
                        properties:
                          cpu:
                            allOf:
                            - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            - pattern: ^[0-9]{1,15}([.][0-9]{1,9})?(m|k|[MGT]|[KMGT]i)?$
                            anyOf:
                            - type: integer
                            - type: string
                            description: CPU is a number of processors, such as 2
                              or 500m.
                            x-kubernetes-int-or-string: true
                          memory:
                            allOf:
                            - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            - pattern: ^[0-9]{1,15}([.][0-9]{1,9})?(m|k|[MGT]|[KMGT]i)?$
                            anyOf:
                            - type: integer
                            - type: string
                            description: Memory is a number of bytes, such as 512Mi.
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  spreadOver:
                    description: |-
                      SpreadOver is a label of nodes, such as kubernetes.io/hostname or topology.kubernetes.io/zone, over whose values
                      the members must be spread evenly. Without it, they are spread over nodes and zones where there is room.
                    maxLength: 317
                    type: string
                  tolerations:
                    description: Tolerations let members run on nodes with taints.
                    items:
                      description: |-
                        The pod this Toleration is attached to tolerates any taint that matches
                        the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: |-
                            Effect indicates the taint effect to match. Empty means match all taint effects.
                            When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: |-
                            Key is the taint key that the toleration applies to. Empty means match all taint keys.
                            If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: |-
                            Operator represents a key's relationship to the value.
                            Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                            Exists is equivalent to wildcard for value, so that a pod can
                            tolerate all taints of a particular category.
                            Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                          type: string
                        tolerationSeconds:
                          description: |-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                            it is not set, which means tolerate the taint forever (do not evict). Zero and
                            negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: |-
                            Value is the taint value the toleration matches to.
                            If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  user:
                    description: User is the ID of the user and group that run etcd.
                      The default is 65532.
                    format: int64
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                type: object
              recovery:
                description: Recovery says what may be done once members are gone
                  for good.
                properties:
                  after:
                    description: After is how long the quorum must have been gone
                      before either. The default is 5m.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of 1s or more, such as 5m
                      rule: duration(self) >= duration('1s')
                  assumeStopped:
                    description: AssumeStopped names members that are out of reach,
                      and that you know to be off for good.
                    items:
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: set
                  discardReplaced:
                    description: |-
                      DiscardReplaced deletes the members that a restore or a recovery has replaced, with their data,
                      once all the new ones are healthy. Otherwise they are kept, stopped.
                    type: boolean
                  fromBackup:
                    description: |-
                      FromBackup lets such a cluster go on from its latest good backup; with fromSurvivor, only if no survivor will do.
                      Writes since that backup are lost.
                    type: boolean
                  fromSurvivor:
                    description: |-
                      FromSurvivor lets a cluster whose quorum is gone for good go on from the most advanced voter that has its data.
                      Writes that had not reached that member are lost.
                    type: boolean
                  replaceAfter:
                    description: |-
                      ReplaceAfter is how long a member may be silent on a node that is out of reach before the others,
                      if they are a sound quorum, replace it. The default is 5m.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of 1s or more, such as 5m
                      rule: duration(self) >= duration('1s')
                type: object
              restore:
                description: Restore is the snapshot that a new cluster starts from.
                  It means nothing once the cluster has started.
                properties:
                  backupName:
                    description: BackupName names an EtcdBackup in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  file:
                    description: File names a backup of any cluster, or a file from
                      etcdctl snapshot save.
                    maxLength: 255
                    pattern: ^[^./\\][^/\\]*$
                    type: string
                  repository:
                    description: Repository holds the file. The default is that of
                      the cluster's spec.backup.
                    properties:
                      encryption:
                        description: Encryption has snapshots encrypted with age.
                        properties:
                          secretRef:
                            description: |-
                              SecretRef names a Secret whose key keys.txt is a file such as age-keygen writes.
                              With public keys alone, snapshots can be taken and cannot be restored.
                            properties:
                              name:
                                description: Name is the name of the object.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                      folder:
                        description: Folder is on a claim. Under operon up it is DIR/backups/NAMESPACE/CLAIM/PATH.
                        properties:
                          claimName:
                            description: |-
                              ClaimName names a claim whose annotation etcd.operon.dev/usable-by names the cluster.
                              The default is NAME-backups, which is made when it is first needed.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          path:
                            description: Path is relative to the claim's root. None
                              of its parts starts with a dot.
                            maxLength: 200
                            pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)*$
                            type: string
                        type: object
                      s3:
                        description: S3 is in a bucket.
                        properties:
                          prefix:
                            description: Prefix is a folder beneath the Secret's own
                              prefix. None of its parts starts with a dot.
                            maxLength: 200
                            pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)*$
                            type: string
                          secretRef:
                            description: |-
                              SecretRef names a Secret with the keys endpoint, bucket, accessKeyID and secretAccessKey.
                              It may also have region, prefix, sessionToken and ca.crt.
                            properties:
                              name:
                                description: Name is the name of the object.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set folder or s3, not both
                      rule: '!has(self.folder) || !has(self.s3)'
                type: object
                x-kubernetes-validations:
                - message: set either backupName or file
                  rule: has(self.backupName) != has(self.file)
                - message: repository goes with file; an EtcdBackup knows its own
                  rule: '!has(self.repository) || has(self.file)'
              settings:
                description: Settings tune the members. A change restarts them one
                  at a time.
                properties:
                  compactAfter:
                    description: CompactAfter is how long old revisions are kept.
                      The default is 1h. With 0s, compaction is left to the clients.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of 0s or more, such as 1h
                      rule: duration(self) >= duration('0s')
                  defragmentAt:
                    allOf:
                    - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    - pattern: ^[0-9]{1,15}([.][0-9]{1,9})?(m|k|[MGT]|[KMGT]i)?$
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      DefragmentAt is how much unused space in a member's database has it defragmented.
                      The default is a quarter of the quota. With 0, that is done only when the quota is reached.
                    x-kubernetes-int-or-string: true
                  electionTimeout:
                    description: ElectionTimeout is how long the others go without
                      that before they elect another. The default is ten heartbeats.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of 5ms or more, such as 1s
                      rule: duration(self) >= duration('5ms')
                  flags:
                    additionalProperties:
                      type: string
                    description: |-
                      Flags are further flags of etcd's, by name without the leading dashes, such as max-txn-ops.
                      Any but those for tuning needs the allowance of the operator's administrator.
                    maxProperties: 64
                    type: object
                  heartbeat:
                    description: Heartbeat is how often the leader shows that it is
                      alive. The default is 100ms.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of 1ms or more, such as 100ms
                      rule: duration(self) >= duration('1ms')
                  logLevel:
                    description: LogLevel is that of the members. The default is info.
                    enum:
                    - debug
                    - info
                    - warn
                    - error
                    type: string
                  quota:
                    allOf:
                    - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    - pattern: ^[0-9]{1,15}([.][0-9]{1,9})?(m|k|[MGT]|[KMGT]i)?$
                    anyOf:
                    - type: integer
                    - type: string
                    description: Quota is how large a member's database may grow before
                      the cluster refuses writes. The default is 2Gi.
                    x-kubernetes-int-or-string: true
                type: object
              size:
                default: 3
                description: Size is the number of voting members. Three survive the
                  loss of one, and five the loss of two.
                format: int32
                maximum: 9
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: must be odd, because an even number of members survives
                    no more failures than one member fewer
                  rule: self % 2 != 0
              storage:
                default: {}
                description: Storage describes the members' volumes, and says what
                  becomes of them.
                properties:
                  deletionPolicy:
                    default: Retain
                    description: |-
                      DeletionPolicy says whether the data is kept (Retain) or removed (Delete) when the EtcdCluster is deleted.
                      Backups are kept in either case.
                    enum:
                    - Retain
                    - Delete
                    type: string
                  resume:
                    description: |-
                      Resume is the status.id of a deleted cluster of the same name, whose kept data this one goes on with.
                      Without it, a new cluster never picks up such data.
                    maxLength: 9
                    pattern: ^c[0-9a-f]{8}$
                    type: string
                  size:
                    allOf:
                    - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    - pattern: ^[0-9]{1,15}([.][0-9]{1,9})?(m|k|[MGT]|[KMGT]i)?$
                    anyOf:
                    - type: integer
                    - type: string
                    default: 8Gi
                    description: Size is what each member's claim requests. It can
                      grow, and cannot shrink.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: cannot shrink
                      rule: '!quantity(string(self)).isLessThan(quantity(string(oldSelf)))'
                    - message: is too small; give a unit, as in 8Gi
                      rule: '!quantity(string(self)).isLessThan(quantity(''1Mi''))'
                  storageClassName:
                    description: StorageClassName is the class of the claims. A change
                      replaces the members one at a time.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-validations:
                - message: resume is set when the cluster is created, and cannot change
                  rule: has(self.resume) == has(oldSelf.resume) && (!has(self.resume)
                    || self.resume == oldSelf.resume)
              tls:
                description: TLS says how peers and clients prove who they are. The
                  default is mutual TLS under authorities of the cluster's own.
                properties:
                  client:
                    description: Client names a Secret with the certificate that the
                      operator uses, and puts in the Secret NAME-client.
                    properties:
                      name:
                        description: Name is the name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  clientAuthority:
                    description: ClientAuthority names a Secret with the authority
                      that issues the certificates of clients and of the client port.
                    properties:
                      name:
                        description: Name is the name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  grace:
                    description: |-
                      Grace is how long a client may take to pick up new credentials. A change of authority waits that long twice:
                      before the new one is used, and before the old one is refused. The default is 1h.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of 1s or more, such as 1h
                      rule: duration(self) >= duration('1s')
                  names:
                    description: |-
                      Names are DNS names and IP addresses under which clients reach the members, apart from those of the members
                      and of the Service NAME-client.
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: set
                  peer:
                    description: |-
                      Peer names a Secret with the certificate that every member presents to the others.
                      It must cover *.NAME-members.NAMESPACE.svc.
                    properties:
                      name:
                        description: Name is the name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  peerAuthority:
                    description: PeerAuthority names a Secret with the authority that
                      issues the certificates of peers.
                    properties:
                      name:
                        description: Name is the name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  plaintextClients:
                    description: 'PlaintextClients turns TLS off for clients: whoever
                      reaches the port can read and change all the data.'
                    type: boolean
                  plaintextPeers:
                    description: PlaintextPeers turns TLS off between members, at
                      the same risk.
                    type: boolean
                  rotation:
                    description: Rotation replaces the cluster's own authorities once
                      each time that it is given a new value, such as today's date.
                    maxLength: 128
                    type: string
                  server:
                    description: |-
                      Server names a Secret with the certificate that every member presents to clients.
                      It must cover *.NAME-members.NAMESPACE.svc, and for clients of the Service also NAME-client.NAMESPACE.svc.
                    properties:
                      name:
                        description: Name is the name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                type: object
                x-kubernetes-validations:
                - message: server and client go together
                  rule: has(self.server) == has(self.client)
                - message: set at most one of clientAuthority, server with client,
                    and plaintextClients
                  rule: '[has(self.clientAuthority), has(self.server), has(self.plaintextClients)
                    && self.plaintextClients].filter(set, set).size() <= 1'
                - message: set at most one of peerAuthority, peer and plaintextPeers
                  rule: '[has(self.peerAuthority), has(self.peer), has(self.plaintextPeers)
                    && self.plaintextPeers].filter(set, set).size() <= 1'
              version:
                description: |-
                  Version is that of etcd, such as 3.6.17. Without it, members run the etcd in the operator's own image, and follow
                  its upgrades. It moves up or down by one minor version at a time, after a snapshot.
                maxLength: 32
                pattern: ^3[.][0-9]+[.][0-9]+(-[-a-z0-9.]+)?$
                type: string
            type: object
            x-kubernetes-validations:
            - message: image needs version, so that a change is checked before any
                member runs it
              rule: '!has(self.image) || has(self.version)'
            - message: a cluster gets its data from one of restore, adopt and storage.resume
              rule: '[has(self.restore), has(self.adopt), has(self.storage) && has(self.storage.resume)].filter(set,
                set).size() <= 1'
            - message: restore is for a new cluster; to replace the data of this one,
                create an EtcdRestore
              rule: '!has(self.restore) || has(oldSelf.restore)'
            - message: adopt is for a new cluster
              rule: '!has(self.adopt) || has(oldSelf.adopt)'
          status:
            default:
              observedGeneration: -1
            description: Status is the cluster as it was last seen.
            properties:
              bootstrapped:
                description: Bootstrapped is true once the cluster has been open to
                  clients. From then on it is never started empty.
                type: boolean
              conditions:
                description: |-
                  Conditions say what state the object is in. Ready is always present;
                  Reconciling and Stalled are present while they are true.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endpoints:
                description: Endpoints has a URL for each voter. Each serves gRPC
                  and etcd's JSON gateway.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              healthyVoters:
                description: HealthyVoters is the number of voting members that are
                  serving.
                format: int32
                type: integer
              id:
                description: ID tells the cluster's data from that of others of its
                  name. See spec.storage.resume.
                type: string
              lastBackup:
                description: LastBackup is the latest scheduled backup.
                properties:
                  file:
                    description: File is its name there.
                    type: string
                  size:
                    description: Size is that of the file, in bytes.
                    format: int64
                    type: integer
                  takenAt:
                    description: TakenAt is when it was begun. It holds every write
                      that was acknowledged before.
                    format: date-time
                    type: string
                required:
                - file
                - size
                - takenAt
                type: object
              members:
                description: Members lists the voters and any learner that is joining
                  them.
                items:
                  description: A Member is one etcd server.
                  properties:
                    healthy:
                      description: Healthy is true if the member is serving and in
                        touch with a leader.
                      type: boolean
                    instance:
                      description: Instance is the name of the member's Pod or the
                        PID of its process, while it runs.
                      type: string
                    leader:
                      description: Leader is true for the voter that leads.
                      type: boolean
                    name:
                      description: Name is the member's name in etcd. A replacement
                        gets a new one.
                      type: string
                    role:
                      description: Role is Joining, Learner, Voter or Leaving. Only
                        a Voter counts towards quorum.
                      type: string
                    storage:
                      description: Storage is the claim or the folder that holds the
                        member's data.
                      type: string
                    version:
                      description: Version is the version of etcd that it last reported.
                      type: string
                  required:
                  - healthy
                  - name
                  - role
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              restored:
                description: Restored is the latest time that the data was replaced,
                  by a restore or a recovery.
                properties:
                  at:
                    description: At is when the switch was made.
                    format: date-time
                    type: string
                  file:
                    description: File is the snapshot that the data came from, if
                      it came from one.
                    type: string
                  kept:
                    description: Kept names the replaced members whose data is still
                      there. See spec.recovery.discardReplaced.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  loss:
                    description: Loss says which writes may be lost.
                    type: string
                  requestUID:
                    description: RequestUID is that of the EtcdRestore. A recovery
                      has none.
                    type: string
                  revision:
                    description: 'Revision is where the cluster went on: past any
                      that it had reached, with all before it compacted.'
                    format: int64
                    type: integer
                  survivor:
                    description: Survivor is the member that the data came from, if
                      it came from one.
                    type: string
                required:
                - at
                type: object
              specInForce:
                description: SpecInForce is the latest spec that was accepted. While
                  a later one is refused, the cluster is kept to this one.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              version:
                description: Version is the version of etcd that the members run,
                  or the oldest while they differ.
                type: string
              voters:
                description: Voters is the number of voting members.
                format: int32
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 40 lower-case letters, digits and
            dashes, starting with a letter, because members are named after it
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.size
        statusReplicasPath: .status.voters
      status: {}
