format: 1
package: gearbox
version: 1.3.0
channels: [stable, 1.10]
defaultChannel: stable
replaces: 1.2.0
skips: [1.2.1, v1.2.2]
skipRange: ">=1.0.0 <1.3.0"
installModes: [OwnNamespace, AllNamespaces]
namespace: gear-system
values:
  metrics: {enabled: false}
  logLevel: debug
patches:
  - target: {kind: Deployment, name: gears}
    patch: |
      spec: {replicas: 2}
leaveOut: [ConfigMap/extra-*]
skipHooks: true
