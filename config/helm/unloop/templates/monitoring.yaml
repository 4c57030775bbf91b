{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: unloop
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "unloop.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "unloop.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # The pod declares no port, so the address is made here.
    - path: /metrics
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", targetLabel: __address__, replacement: "$1:{{ .Values.ports.metrics }}" }
        - { sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[$1]:{{ .Values.ports.metrics }}" }
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: unloop
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "unloop.labels" . | nindent 4 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: unloop-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "unloop.labels" . | nindent 4 }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  unloop.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
