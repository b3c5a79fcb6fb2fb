apiVersion: v1
kind: ServiceAccount
metadata:
  name: coredns-{{ .Release.Name }}
{{- /* A role for each need, since one that a new Corefile drops must last as long as the old Pods do. */}}
{{- range .Values.needs.reads }}
{{- $role := printf "coredns:%s:%s:%s" $.Release.Namespace $.Release.Name . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  {{- if eq . "services" }}
  # Answer for each Service, and tell a namespace that is empty from one that does not exist.
  - apiGroups: [""]
    resources: [services, namespaces]
    verbs: [list, watch]
  # Answer for the Pods behind a headless Service.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- else if eq . "pods" }}
  # "pods verified" answers only for Pods that exist.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- else if eq . "imports" }}
  # "multicluster" answers for the Services that other clusters export.
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: coredns-{{ $.Release.Name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
