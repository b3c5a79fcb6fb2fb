{{- $found := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  PASSWORD: {{ dig "data" "PASSWORD" (randAlphaNum 24 | b64enc) $found }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {wiki: {{ quote .Release.Name }}}
  template:
    metadata:
      labels: {wiki: {{ quote .Release.Name }}}
    spec:
      containers:
        - name: wiki
          image: example.invalid/wiki:{{ .Chart.Version }}
          env: [{name: TITLE, value: {{ quote .Values.title }}}]
          envFrom: [{secretRef: {name: {{ .Release.Name }}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: hook-succeeded
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: example.invalid/wiki:{{ .Chart.Version }}
          args: [migrate]
