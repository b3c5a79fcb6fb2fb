apiVersion: v1
kind: Service
metadata:
  name: {{ ternary "kube-dns" (print "coredns-" .Release.Name) .Values.clusterDNS }}
  labels:
    addons.operon.dev/coredns: {{ quote .Release.Name }}
    {{- if .Values.clusterDNS }}
    k8s-app: kube-dns
    kubernetes.io/cluster-service: "true"
    kubernetes.io/name: CoreDNS
    {{- end }}
spec:
  {{- with .Values.clusterIPs }}
  clusterIP: {{ first . | quote }}
  clusterIPs: {{ toJson . }}
  ipFamilyPolicy: {{ ternary "SingleStack" "RequireDualStack" (eq (len .) 1) }}
  ipFamilies:
    {{- range . }}
    - {{ ternary "IPv6" "IPv4" (contains ":" .) }}
    {{- end }}
  {{- end }}
  selector:
    addons.operon.dev/coredns: {{ quote .Release.Name }}
  # By name, so that old and new Pods both get queries while a Corefile moves a port.
  ports:
    - {name: dns, port: 53, protocol: UDP, targetPort: dns}
    - {name: dns-tcp, port: 53, protocol: TCP, targetPort: dns-tcp}
    - {name: metrics, port: 9153, protocol: TCP, targetPort: metrics}
{{- if and .Values.needs.metricsPort .Values.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: coredns-{{ .Release.Name }}
spec:
  selector:
    matchLabels:
      addons.operon.dev/coredns: {{ quote .Release.Name }}
  endpoints:
    - port: metrics
{{- end }}
