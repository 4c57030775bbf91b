{{- $service := include "unloop.dnsService" . | fromJson }}
{{- $selector := .Values.clusterDNS.selector | default (dig "spec" "selector" dict $service) }}
{{- if and $service (not $selector) }}
{{- fail "the DNS Service has no selector: give the labels of its pods in clusterDNS.selector" }}
{{- end }}
# A second address for the cluster's DNS pods, because the first now leads to unloop.
apiVersion: v1
kind: Service
metadata:
  name: unloop-upstream
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "unloop.labels" . | nindent 4 }}
spec:
  selector:
    {{- toYaml ($selector | default (dict "k8s-app" "kube-dns")) | nindent 4 }}
  ports:
    {{- range $protocol, $name := dict "UDP" "dns" "TCP" "dns-tcp" }}
    {{- $target := 53 }}
    {{- range dig "spec" "ports" list $service }}
    {{- if and (eq (int .port) 53) (eq .protocol $protocol) }}{{ $target = .targetPort }}{{ end }}
    {{- end }}
    - name: {{ $name }}
      port: 53
      protocol: {{ $protocol }}
      targetPort: {{ $.Values.clusterDNS.targetPort | default $target | toJson }}
    {{- end }}
