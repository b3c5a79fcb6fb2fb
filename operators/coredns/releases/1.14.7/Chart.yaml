apiVersion: v2
name: coredns
description: The objects of one CoreDNS instance. The operator works out the values.
version: 1.14.7
appVersion: 1.14.7
