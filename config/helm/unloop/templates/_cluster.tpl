{{/* What the chart reads from the cluster. Each `lookup` is empty under `helm template`. */}}

{{/* The DNS Service, as JSON. */}}
{{- define "unloop.dnsService" -}}
{{- $found := dict }}
{{- $named := .Values.clusterDNS.service }}
{{- range $name := empty $named | ternary (list "kube-dns" "rke2-coredns-rke2-coredns" "coredns") (list $named) }}
{{- $found = $found | default (lookup "v1" "Service" "kube-system" $name) }}
{{- end }}
{{- if not (or $found $named) }}
{{- range (lookup "v1" "Service" "kube-system" "").items }}
{{- if and (eq (dig "metadata" "labels" "k8s-app" "" .) "kube-dns") (ne (dig "spec" "clusterIP" "None" .) "None") }}
{{- $found = $found | default . }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/* The addresses to answer at, with commas between them. */}}
{{- define "unloop.addresses" -}}
{{- $all := .Values.localAddresses }}
{{- if .Values.clusterDNS.intercept }}
{{- $service := include "unloop.dnsService" . | fromJson }}
{{- $own := .Values.clusterDNS.addresses | default (without (dig "spec" "clusterIPs" list $service) "None") }}
{{- if not $own }}
{{- fail "no DNS Service was found in kube-system: name it in clusterDNS.service, or for `helm template` set clusterDNS.addresses" }}
{{- end }}
{{- $all = concat $all $own }}
{{- end }}
{{- required "with clusterDNS.intercept off, localAddresses must have an address" (uniq $all | join ",") }}
{{- end }}

{{- define "unloop.domain" -}}
{{- $domain := .Values.clusterDNS.domain }}
{{- range $name := list "coredns" "rke2-coredns-rke2-coredns" }}
{{- $corefile := dig "data" "Corefile" "" (lookup "v1" "ConfigMap" "kube-system" $name) }}
{{- $line := regexFind "(?m)^[ \\t]*kubernetes[ \\t][^{#\\n]*" $corefile }}
{{- range $zone := regexFindAll "[^ \\t\\r]+" (trim $line | trimPrefix "kubernetes") -1 }}
{{- if and (regexMatch "^([A-Za-z0-9_-]+[.]?)+$" $zone) (not (regexMatch "[.]arpa[.]?$" $zone)) }}
{{- $domain = $domain | default $zone }}
{{- end }}
{{- end }}
{{- end }}
{{- $domain | default "cluster.local" | trimSuffix "." | lower }}
{{- end }}

{{/* `unloop status --cluster` has them fetch the metrics, and their addresses may be public. */}}
{{- define "unloop.apiServers" -}}
{{- range (lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes").endpoints }}
{{- range .addresses }} {{ . }}{{ end }}
{{- end }}
{{- end }}

{{/* Refuses a cluster in which the pods would run, and not get the queries. */}}
{{- define "unloop.check" -}}
{{- if ne .Release.Namespace "kube-system" }}
{{- fail "unloop must be in the namespace of the DNS pods: add -n kube-system" }}
{{- end }}
{{- if and .Release.IsInstall (lookup "apps/v1" "DaemonSet" "kube-system" "node-local-dns") }}
{{- fail "NodeLocal DNSCache has the same addresses: remove it first, or give it unloop's image instead" }}
{{- end }}
{{- if .Values.clusterDNS.intercept }}
{{- $advice := "Set clusterDNS.intercept=false and localAddresses={169.254.20.10}, and make that the kubelets' cluster DNS" }}
{{- $proxy := dig "data" "config.conf" "" (lookup "v1" "ConfigMap" "kube-system" "kube-proxy") }}
{{- if regexMatch "(?m)^mode: *.?ipvs" $proxy }}
{{- fail (print "kube-proxy is in IPVS mode, so pods' queries would not reach unloop. " $advice) }}
{{- end }}
{{- if lookup "apps/v1" "DaemonSet" "kube-system" "cilium" }}
{{- fail (print "Cilium translates the DNS address itself, so pods' queries would not reach unloop. " $advice) }}
{{- end }}
{{- end }}
{{- end }}
