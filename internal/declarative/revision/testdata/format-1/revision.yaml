apiVersion: v1
data:
  revision: H4sIAAAAAAAA/4SRT2vcMBDFv8s7q94/tKXo2p563EJzCDmM5fGuYknjSGPvwuLvHhRDSGCX3DSg+f2enq5wNBWGxUFCaMkNMOizRNidQeaXiYvCYrfZo86JzxRgIckxDKiTUbmD/W4wcy5eUr3cbJstDDp/XLfLifY/flpqHQzKyA72ipnCxKWeMo/BOyqw+2Ux8GmctMCi4x4GLncF9vEKGv3/dweNni/KqY6lGX6Vxstm3sFg8KmDxe+pqMQDF5my4z/c++S17hpEVupIqboTxfp6R1lLwxeKY+DGScSyPBlI+8xOb+g/mv5xnv1bHTfAZ25X1ElkuAFqSd3pU/C/0t5FfYv+mEl5RQbuVWrtX+VzmfU+s/e56EpMovVL8MDBSeQGy2sAAAD//4b1JCIhAgAA
immutable: true
kind: Secret
metadata:
  annotations:
    operon.dev/format: "1"
    operon.dev/progress: '{"stage":"PostHooks","succeeded":1,"retries":2,"failure":"failed
      with BackoffLimitExceeded","retry":"again"}'
  labels:
    operon.dev/revision: "3"
    operon.dev/revision-of: shop.web.c0406af299
  name: operon.shop.web.c0406af299.v3
  namespace: shop
  ownerReferences:
  - apiVersion: example.com/v1
    kind: Shop
    name: web
    uid: 00000000-0000-0000-0000-000000000001
type: operon.dev/revision
