namespace: widget-system
resources: [../base]
