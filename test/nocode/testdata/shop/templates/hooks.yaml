{{- range list "pre-install" "post-install" "pre-upgrade" "pre-rollback" "pre-delete" "post-delete" "test" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $.Release.Name }}-{{ . }}
  annotations:
    helm.sh/hook: {{ . }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: hook, image: example.invalid/hook}]
{{- end }}
{{- if .Release.IsInstall }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-first
  annotations:
    helm.sh/hook: pre-install
stringData:
  key: {{ randAlphaNum 20 }}
{{- end }}
