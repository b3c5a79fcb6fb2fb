# Written by 'operon package --format bundle', which will replace this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: mysqlusers.mysql.operon.dev
spec:
  group: mysql.operon.dev
  names:
    kind: MySQLUser
    listKind: MySQLUserList
    plural: mysqlusers
    singular: mysqluser
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.username
      name: Username
      type: string
    - jsonPath: .status.server
      name: Server
      type: string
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
          MySQLUser is a user of a MySQL or MariaDB server, with an account for each of its hosts.
          Clients find its host, port, username and password in the Secret NAME-credentials.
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
            description: Spec is the user that is wanted.
            properties:
              adopt:
                description: |-
                  Adopt allows taking over accounts that exist already and belong to no MySQLUser.
                  Their passwords and grants are then replaced, and the deletion policy applies to them.
                type: boolean
              adoptFrom:
                description: AdoptFrom is the UID of another MySQLUser, in any cluster,
                  whose accounts may be taken over.
                maxLength: 64
                type: string
              checkInterval:
                default: 30s
                description: CheckInterval is how often the server is checked for
                  changes that others made.
                type: string
                x-kubernetes-validations:
                - message: must be a duration of 1s or more, such as 30s or 5m
                  rule: duration(self) >= duration('1s')
              connectionSecretRef:
                description: |-
                  ConnectionSecretRef names a Secret in this namespace with the server's host and port and an administrator's
                  username and password. For TLS it may also have tls-mode, tls-server-name, ca.crt, tls.crt and tls.key.
                properties:
                  name:
                    description: Name is the name of the Secret.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              deletionPolicy:
                default: Delete
                description: DeletionPolicy says whether the accounts are dropped
                  (Delete) or left (Retain) when the MySQLUser is deleted.
                enum:
                - Delete
                - Retain
                type: string
              grants:
                description: Grants are all that the user may do. Whatever else its
                  accounts hold is revoked.
                items:
                  description: A Grant gives privileges on the whole server, a database
                    or a table.
                  properties:
                    database:
                      description: Database is the name of one database, in which
                        _ and % are not wildcards, or "*" for the whole server.
                      maxLength: 64
                      minLength: 1
                      type: string
                    grantOption:
                      description: GrantOption lets the user pass these privileges
                        on to others.
                      type: boolean
                    privileges:
                      description: Privileges are names that SHOW PRIVILEGES lists,
                        in any case, or ALL.
                      items:
                        maxLength: 64
                        pattern: ^[A-Za-z][A-Za-z0-9_ ]*$
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    table:
                      description: Table is the name of one table. Without it, or
                        with "*", the grant is on the whole database.
                      maxLength: 64
                      minLength: 1
                      type: string
                  required:
                  - database
                  - privileges
                  type: object
                  x-kubernetes-validations:
                  - message: a table needs a database
                    rule: self.database != '*' || !has(self.table) || self.table ==
                      '*'
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              hosts:
                default:
                - '%'
                description: |-
                  Hosts are where clients may connect from: names, addresses, or patterns with % and _, in lower case.
                  Each is an account with the same password and grants. Removing a host drops its account.
                items:
                  maxLength: 255
                  pattern: ^[-a-z0-9%_.:/]+$
                  type: string
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: must not repeat a host
                  rule: self.all(a, self.exists_one(b, a == b))
              limits:
                description: Limits bound what each account may use.
                properties:
                  maxConnectionsPerHour:
                    description: MaxConnectionsPerHour limits new connections.
                    format: int32
                    minimum: 0
                    type: integer
                  maxQueriesPerHour:
                    description: MaxQueriesPerHour limits statements of any kind.
                    format: int32
                    minimum: 0
                    type: integer
                  maxUpdatesPerHour:
                    description: MaxUpdatesPerHour limits statements that change something.
                    format: int32
                    minimum: 0
                    type: integer
                  maxUserConnections:
                    description: MaxUserConnections limits the connections that are
                      open at once.
                    format: int32
                    minimum: 0
                    type: integer
                type: object
              passwordSecretRef:
                description: PasswordSecretRef names a Secret in this namespace that
                  holds the password. Without it, one is generated.
                properties:
                  key:
                    default: password
                    description: Key is the key of the value, which is used exactly
                      as it is, with any final newline.
                    minLength: 1
                    type: string
                  name:
                    description: Name is the name of the Secret.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              requireTLS:
                description: RequireTLS has the server refuse this user's connections
                  unless they are encrypted.
                type: boolean
              rotation:
                description: Rotation says when a generated password is replaced.
                properties:
                  interval:
                    description: Interval is the age at which the password is replaced,
                      such as 720h.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of 1s or more, such as 720h
                      rule: duration(self) >= duration('1s')
                  request:
                    description: Request replaces the password once each time that
                      it is given a new value, such as today's date.
                    maxLength: 256
                    type: string
                type: object
              username:
                description: |-
                  Username is the name on the server. MySQL allows 32 characters.
                  Changing it makes accounts of the new name, and then drops those of the old.
                maxLength: 128
                minLength: 1
                type: string
            required:
            - connectionSecretRef
            - username
            type: object
            x-kubernetes-validations:
            - message: rotation is for generated passwords; to rotate a supplied one,
                change it in its Secret
              rule: '!has(self.rotation) || !has(self.passwordSecretRef)'
          status:
            default:
              observedGeneration: -1
            description: Status is the user as it was last seen.
            properties:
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
              passwordGeneratedAt:
                description: PasswordGeneratedAt is when the password in use was generated.
                  A supplied password has none.
                format: date-time
                type: string
              server:
                description: Server is the address of the server that has the accounts.
                  It is saved before the first of them is made.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 239 characters, because Secrets are
            named after it
          rule: self.metadata.name.size() <= 239
    served: true
    storage: true
    subresources:
      status: {}
