apiVersion: v1
kind: ConfigMap
metadata:
  name: unloop-node-cache
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "unloop.labels" . | nindent 4 }}
data:
  Corefile.base: |
    {{- include "unloop.corefile" . | nindent 4 }}
