{{/* What both blocks have. */}}
{{- define "unloop.commonDirectives" -}}
bind __PILLAR__LOCAL__DNS__
errors {
    consolidate 10s ".*" error show_first
}
prometheus :{{ .Values.ports.metrics }} {
    allow 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7 127.0.0.1 ::1 {$NODE_IP}
    {{- include "unloop.apiServers" . }}{{ range .Values.metricsAllow }} {{ . }}{{ end }}
}
{{- if .Values.cache.shuffle }}
loadbalance
{{- end }}
{{- if .Values.kernelCache }}
kernel_cache
{{- end }}
{{- end }}

{{- define "unloop.cacheOptions" -}}
success {{ int .capacity }} {{ int .maxTTL }} 0
denial {{ int .capacity }} {{ int .maxDenialTTL }} 0
servfail 0
{{- end }}

{{- define "unloop.corefile" -}}
# An override's `nameserver` leaves this block alone.
{{ prepend .Values.clusterDNS.zones (include "unloop.domain" .) | uniq | join " " }} {
    {{- include "unloop.commonDirectives" . | nindent 4 }}
    cache {
        {{- include "unloop.cacheOptions" .Values.cache | nindent 8 }}
    }
    forward . __PILLAR__CLUSTER__DNS__
}

# Without an override, cluster DNS answers these too, with its own hosts, rewrites and upstreams.
. {
    {{- include "unloop.commonDirectives" . | nindent 4 }}
    health 127.0.0.1:{{ .Values.ports.health }}
    ready 127.0.0.1:{{ .Values.ports.ready }}
    cache {
        {{- include "unloop.cacheOptions" .Values.cache | nindent 8 }}
        serve_stale 1h verify 1800ms 5 5s
    }
    # Only cluster DNS knows the names of pods' and Services' addresses.
    {{- range list "in-addr.arpa" "ip6.arpa" }}
    forward {{ . }} __PILLAR__CLUSTER__DNS__ {
        next NXDOMAIN SERVFAIL
    }
    {{- end }}
    forward . __PILLAR__CLUSTER__DNS__
}
{{- end }}
