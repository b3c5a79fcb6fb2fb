# How many Pods serve.
replicas: 1
# What the front page says.
greeting: hello
# A Secret of your own, in place of the generated one.
existingSecret: ""
cache:
  # Run a cache beside the shop.
  enabled: false
# More objects, which may be templates.
extraObjects: []
