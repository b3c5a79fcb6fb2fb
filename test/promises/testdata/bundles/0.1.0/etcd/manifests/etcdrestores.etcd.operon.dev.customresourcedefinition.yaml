# Written by 'operon package --format bundle', which will replace this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdrestores.etcd.operon.dev
spec:
  group: etcd.operon.dev
  names:
    kind: EtcdRestore
    listKind: EtcdRestoreList
    plural: etcdrestores
    singular: etcdrestore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.restored.at
      name: Restored
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          EtcdRestore replaces the data of a cluster with a snapshot, once. It is Ready when the cluster has switched to that data.
          A snapshot that is damaged is refused with nothing touched.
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
            description: Spec is what is asked for. It cannot change.
            properties:
              backupName:
                description: BackupName names an EtcdBackup in the same namespace.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              clusterName:
                description: ClusterName names an EtcdCluster in the same namespace.
                maxLength: 40
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
              file:
                description: File names a backup of any cluster, or a file from etcdctl
                  snapshot save.
                maxLength: 255
                pattern: ^[^./\\][^/\\]*$
                type: string
              repository:
                description: Repository holds the file. The default is that of the
                  cluster's spec.backup.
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
                type: object
                x-kubernetes-validations:
                - message: set folder or s3, not both
                  rule: '!has(self.folder) || !has(self.s3)'
            required:
            - clusterName
            type: object
            x-kubernetes-validations:
            - message: cannot change; create another EtcdRestore
              rule: self == oldSelf
            - message: set either backupName or file
              rule: has(self.backupName) != has(self.file)
            - message: repository goes with file; an EtcdBackup knows its own
              rule: '!has(self.repository) || has(self.file)'
          status:
            default:
              observedGeneration: -1
            description: Status is how far it has come.
            properties:
              clusterUID:
                description: ClusterUID is that of the cluster, once the work has
                  begun. No later cluster of the same name takes its place.
                type: string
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
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              refusal:
                description: Refusal says why the snapshot was refused. It is final.
                type: string
              restored:
                description: Restored is the result.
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
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
