apiVersion: addons.operon.dev/v1alpha1
kind: CoreDNS
metadata:
  name: cluster-dns
  namespace: kube-system
spec:
  channel: stable
  clusterDNS: true
