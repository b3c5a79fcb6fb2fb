# Written by 'operon package --format bundle', which will replace this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: corednses.addons.operon.dev
spec:
  group: addons.operon.dev
  names:
    kind: CoreDNS
    listKind: CoreDNSList
    plural: corednses
    singular: coredns
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.clusterIP
      name: Address
      type: string
    - jsonPath: .status.conditions[?(@.type=="KubeletsMatch")].reason
      name: Kubelets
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
        description: 'CoreDNS is a set of DNS servers behind one Service: the cluster''s
          DNS, or another beside it.'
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
            description: Spec is the DNS that is wanted.
            properties:
              allowIncompleteCorefile:
                description: |-
                  AllowIncompleteCorefile lets the cluster's DNS have a corefile that does not answer for the domain
                  with the kubernetes plugin on port 53.
                type: boolean
              cache:
                description: Cache is for answers from outside the cluster's domain.
                  By default they are kept for up to 30 seconds.
                properties:
                  maxSeconds:
                    description: MaxSeconds is the longest that one is kept, whatever
                      its own TTL. 0 turns the cache off.
                    format: int32
                    maximum: 86400
                    minimum: 0
                    type: integer
                required:
                - maxSeconds
                type: object
              channel:
                description: Channel is followed to each new release that it names.
                  The default is stable.
                maxLength: 128
                type: string
              clusterDNS:
                description: |-
                  ClusterDNS makes this the DNS of the cluster's Pods: its Service is kube-dns, at the tenth address of each service range.
                  It takes over from kubeadm's CoreDNS. Only one object may have it, in namespace kube-system.
                type: boolean
              clusterIP:
                description: ClusterIP is the Service's address, or one of each family
                  with a comma between. A change recreates the Service.
                maxLength: 64
                pattern: ^[0-9a-fA-F.:]+(, ?[0-9a-fA-F.:]+)?$
                type: string
              clusters:
                description: Clusters are other clusters whose Services can be looked
                  up from this one.
                items:
                  description: Cluster is another cluster.
                  properties:
                    domain:
                      description: 'Domain is what it is called here: web.shop.svc.DOMAIN
                        is one of its Services.'
                      maxLength: 254
                      pattern: ^[\w-]+(\.[\w-]+)*\.?$
                      type: string
                    remoteDomain:
                      description: RemoteDomain is what it calls itself, if that differs,
                        such as cluster.local. Queries and answers are rewritten.
                      maxLength: 254
                      pattern: ^[\w-]+(\.[\w-]+)*\.?$
                      type: string
                    servers:
                      description: Servers are its DNS, at addresses that this cluster's
                        Pods reach.
                      items:
                        description: 'Server is an IP address, with or without a port:
                          10.0.0.2, 10.0.0.2:5353, fd00::2 or [fd00::2]:5353.'
                        maxLength: 64
                        pattern: ^[\[\]0-9a-fA-F.:]+$
                        type: string
                      maxItems: 15
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - domain
                  - servers
                  type: object
                maxItems: 200
                type: array
                x-kubernetes-list-map-keys:
                - domain
                x-kubernetes-list-type: map
              corefile:
                description: Corefile is a whole configuration, in place of the one
                  that the fields above give.
                maxLength: 262144
                type: string
              corefileVersion:
                description: |-
                  CorefileVersion is the version of CoreDNS that corefile was written for, from which it is migrated.
                  The default is the version that first ran that text.
                maxLength: 32
                pattern: ^[0-9]+\.[0-9]+\.[0-9]+$
                type: string
              domain:
                description: Domain is the cluster's domain. The default is cluster.local.
                maxLength: 254
                pattern: ^[\w-]+(\.[\w-]+)*\.?$
                type: string
              extraPlugins:
                description: ExtraPlugins are those that corefile may use beside the
                  release's, in an image of your own that a patch names.
                items:
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              patches:
                description: Patches change the release's objects, in order. One that
                  matches nothing is an error.
                items:
                  description: A Patch changes objects of a release, as an entry of
                    a kustomization's patches does.
                  properties:
                    patch:
                      description: 'Patch is YAML or JSON: a mapping for a strategic
                        merge patch, or a list of operations for a JSON patch.'
                      maxLength: 262144
                      minLength: 1
                      type: string
                    target:
                      description: Target selects the objects. Without it, a strategic
                        merge patch names its object by kind and metadata.name.
                      properties:
                        annotationSelector:
                          description: AnnotationSelector is written in the same way,
                            and matches annotations.
                          type: string
                        group:
                          description: Group is the API group, such as apps.
                          type: string
                        kind:
                          description: Kind is one such as Deployment.
                          type: string
                        labelSelector:
                          description: LabelSelector is written as for "kubectl -l".
                          type: string
                        name:
                          description: Name is a regular expression for the whole
                            name.
                          type: string
                        namespace:
                          description: Namespace is a regular expression for the whole
                            namespace.
                          type: string
                        version:
                          description: Version is the API version, such as v1.
                          type: string
                      type: object
                  required:
                  - patch
                  type: object
                  x-kubernetes-validations:
                  - message: a JSON patch needs a target
                    rule: has(self.target) || !self.patch.startsWith('[')
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              replicas:
                description: Replicas is the number of servers. The default is 2.
                format: int32
                minimum: 1
                type: integer
              stubZones:
                description: StubZones have servers of their own.
                items:
                  description: StubZone sends the queries for a zone to its own servers.
                  properties:
                    servers:
                      description: Servers answer for it.
                      items:
                        description: 'Server is an IP address, with or without a port:
                          10.0.0.2, 10.0.0.2:5353, fd00::2 or [fd00::2]:5353.'
                        maxLength: 64
                        pattern: ^[\[\]0-9a-fA-F.:]+$
                        type: string
                      maxItems: 15
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    zone:
                      description: Zone is the name at its top.
                      maxLength: 254
                      pattern: ^[\w-]+(\.[\w-]+)*\.?$
                      type: string
                  required:
                  - servers
                  - zone
                  type: object
                maxItems: 200
                type: array
                x-kubernetes-list-map-keys:
                - zone
                x-kubernetes-list-type: map
              upstreams:
                description: Upstreams answer for names that no other field covers.
                  The default is the node's resolvers.
                items:
                  description: 'Server is an IP address, with or without a port: 10.0.0.2,
                    10.0.0.2:5353, fd00::2 or [fd00::2]:5353.'
                  maxLength: 64
                  pattern: ^[\[\]0-9a-fA-F.:]+$
                  type: string
                maxItems: 15
                type: array
                x-kubernetes-list-type: atomic
              version:
                description: Version pins a release. While it is set, channel is not
                  followed.
                maxLength: 128
                type: string
            type: object
            x-kubernetes-validations:
            - message: corefile is the whole configuration; leave out either it, or
                stubZones, upstreams, cache and clusters
              rule: '!has(self.corefile) || !(has(self.stubZones) || has(self.upstreams)
                || has(self.cache) || has(self.clusters))'
          status:
            default:
              observedGeneration: -1
            description: Status is the DNS as it was last seen.
            properties:
              clusterIP:
                description: ClusterIP is its address, or its two with a comma between.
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
              corefile:
                description: Corefile tells of the last spec.corefile that was accepted.
                properties:
                  digest:
                    description: Digest identifies its text.
                    type: string
                  migrated:
                    description: Migrated says that the servers run a changed copy.
                    type: boolean
                  notes:
                    description: Notes say what the migration changed, and what is
                      deprecated.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  writtenFor:
                    description: WrittenFor is the version of CoreDNS from which it
                      is migrated.
                    type: string
                required:
                - digest
                - writtenFor
                type: object
              digest:
                description: Digest identifies the content of that release.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              revision:
                description: Revision is the number of the revision that is applied,
                  as "operon history" lists it.
                format: int64
                type: integer
              service:
                description: Service is the name of the Service.
                type: string
              version:
                description: Version is that of the release whose objects are applied.
                  A change that was refused does not alter it.
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have no dot and at most 44 characters, because
            a Service and Pods are named after it
          rule: self.metadata.name.size() <= 44 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
