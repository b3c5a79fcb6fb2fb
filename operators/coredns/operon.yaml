format: 1
name: coredns-operator
version: 0.1.0
image: localhost/operon
main: ../../cmd/operon

declarative: {}

deployment:
  spec:
    template:
      spec:
        containers:
          - name: operator
            args: [serve, coredns-operator]
            resources:
              requests: {memory: 128Mi}
        # A new cluster may have no other nodes yet.
        tolerations:
          - {key: CriticalAddonsOnly, operator: Exists}
          - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}

bundle:
  icon: icon.svg
  displayName: CoreDNS
  description: |
    Runs the cluster's DNS, and other DNS servers beside it.

    It installs on a cluster that has no DNS, or takes over from kubeadm's with no outage. A Corefile is parsed before it
    is applied and migrated between versions, and one that does not start never replaces one that serves.
  keywords: [dns, coredns, add-on]
  categories: [Networking]
  provider: {name: Operon}
  installModes: [AllNamespaces]
  maturity: alpha
