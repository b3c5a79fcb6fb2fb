apiVersion: v1
kind: ConfigMap
metadata:
  annotations:
    operon.dev/catalog-namespace: marketplace
    operon.dev/olm-controllers: catalog-uid/2,olm-uid/4
    operon.dev/takeover-format: "1"
  labels:
    olm.managed: "true"
  name: operon-takeover
  namespace: olm
