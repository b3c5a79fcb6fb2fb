format: 1
name: wiki
version: 0.1.0
declarative:
  api: wiki.example.com/v1/Wiki
  releases: charts
  source: https://example.com/wiki
  allow: [host=wikis]
  permissions:
    - {apiGroups: [""], resources: [nodes], resourceNames: [first], verbs: [get], scope: cluster, reason: Look up a node.}
    - {nonResourceURLs: [/metrics], verbs: [get]}
    - {apiGroups: [""], resources: [pods], verbs: [list]}
