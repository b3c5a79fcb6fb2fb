apiVersion: v2
name: coredns
description: The objects of one CoreDNS instance. The operator works out the values.
version: 1.13.2
appVersion: 1.13.2
