apiVersion: v1
kind: Secret
metadata:
  annotations:
    operon.dev/bound-format: "1"
  labels:
    olm.managed: "true"
  name: bound-team
  namespace: olm
  ownerReferences:
  - apiVersion: v1
    kind: Namespace
    name: team
    uid: team-uid
type: operon.dev/bound
