{{/* `unloop status --cluster` and `unloop doctor` find the pods by these. */}}
{{- define "unloop.selector" -}}
app.kubernetes.io/name: unloop
app.kubernetes.io/component: node-cache
{{- end }}

{{- define "unloop.labels" -}}
{{ include "unloop.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
