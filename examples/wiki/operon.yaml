format: 1
name: wiki
version: 0.1.0

# The folder "releases" holds the charts. Their permissions are generated with the controller's.
declarative: {}
