{{- $name := print "coredns-" .Release.Name }}
{{- $config := print $name "-" (sha256sum .Values.corefile | trunc 10) }}
{{- $needs := .Values.needs }}
# Each Corefile has a ConfigMap of its own, so a Pod that restarts reads the one that it has run before.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $config }}
immutable: true
data:
  Corefile: {{ toJson .Values.corefile }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: {{ .Values.replicas }}
  # A server stops only once its successor has served for a while. The loop plugin ends one just after it is ready.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  minReadySeconds: 3
  revisionHistoryLimit: 2
  selector:
    matchLabels:
      addons.operon.dev/coredns: {{ quote .Release.Name }}
  template:
    metadata:
      labels:
        addons.operon.dev/coredns: {{ quote .Release.Name }}
        app.kubernetes.io/name: coredns
        {{- if .Values.clusterDNS }}
        # Network policies and dashboards know the cluster's DNS by this.
        k8s-app: kube-dns
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not (empty $needs.reads) }}
      # The node's resolvers, since the cluster's may be this very server.
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      nodeSelector:
        kubernetes.io/os: linux
      {{- if .Values.clusterDNS }}
      priorityClassName: system-cluster-critical
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              addons.operon.dev/coredns: {{ quote .Release.Name }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        # Not every runtime passes a capability on to a user who is not root.
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "53"}
      containers:
        - name: coredns
          image: registry.k8s.io/coredns/coredns:v{{ .Chart.AppVersion }}
          args: [-conf, /etc/coredns/Corefile]
          # The operator tells on the object why a server has ended.
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: dns, containerPort: {{ $needs.dnsPort }}, protocol: UDP}
            - {name: dns-tcp, containerPort: {{ $needs.dnsPort }}, protocol: TCP}
            {{- with $needs.metricsPort }}
            - {name: metrics, containerPort: {{ . }}, protocol: TCP}
            {{- end }}
          readinessProbe:
            periodSeconds: 2
            timeoutSeconds: 2
            {{- with $needs.readyPort }}
            httpGet: {path: /ready, port: {{ . }}}
            {{- else }}
            tcpSocket: {port: dns-tcp}
            {{- end }}
          {{- with $needs.healthPort }}
          livenessProbe:
            httpGet: {path: /health, port: {{ . }}}
            initialDelaySeconds: 30
            timeoutSeconds: 5
            failureThreshold: 6
          {{- end }}
          {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
          # A node remembers for 30 s which server had a query from a port, and sends the next from that port there too,
          # for as long as that server is ready. Only then is it safe to stop.
          lifecycle:
            preStop:
              sleep: {seconds: 32}
          {{- end }}
          resources:
            requests: {cpu: 100m, memory: 70Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The program's file has this capability, and cannot be run without it.
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts:
            - {name: corefile, mountPath: /etc/coredns, readOnly: true}
      volumes:
        - name: corefile
          configMap: {name: {{ $config }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      addons.operon.dev/coredns: {{ quote .Release.Name }}
