format: 1
name: shop
version: 1.2.0
image: registry.example.com/team/shop
main: .
deployment:
  spec: {replicas: 2}
bundle:
  displayName: Shop
  description: Keeps carts.
  provider: {name: Example, url: https://example.com}
  maintainers: [{name: Ann, email: ann@example.com}]
  links: [{name: Source, url: https://example.com/shop}]
  keywords: [cart]
  categories: [Database]
  maturity: alpha
  icon: icon.svg
  channels: [fast, stable]
  defaultChannel: stable
  replaces: 1.1.0
  skips: [1.1.1]
  skipRange: <1.1.0
  installModes: [AllNamespaces]
  minKubeVersion: 1.30.0
  examples: [config/samples/cart.yaml]
  annotations: {tested: 1.10}
  labels: {tier: retail}
