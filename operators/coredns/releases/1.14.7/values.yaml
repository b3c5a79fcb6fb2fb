# The plugins in this version's image. The operator refuses a Corefile that names another.
plugins: [
  acl, any, auto, autopath, azure, bind, bufsize, cache, cancel, chaos, clouddns, debug, dns64, dnssec, dnstap, erratic, errors, etcd,
  file, forward, geoip, grpc, header, health, hosts, k8s_external, kubernetes, loadbalance, local, log, loop, metadata, minimal,
  multisocket, nomad, nsid, "on", pprof, prometheus, quic, ready, reload, rewrite, root, route53, secondary, sign, template, timeouts,
  tls, trace, transfer, tsig, view, whoami,
  grpc_server, https, https3, proxyproto, shed,
]

# The operator sets all that follows. The defaults are the most that an instance may have.
clusterDNS: false
clusterIPs: []
replicas: 2
corefile: ""
serviceMonitor: true
needs:
  dnsPort: 53
  healthPort: 8080
  readyPort: 8181
  metricsPort: 9153
  reads: [imports, pods, services]
