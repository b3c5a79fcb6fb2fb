{{- $found := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $found }}
  salt: {{ randAlphaNum 20 | b64enc }}
