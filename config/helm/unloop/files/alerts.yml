# Prometheus alert rules. For the Prometheus Operator, `groups` goes under a PrometheusRule's `spec`.
groups:
  - name: unloop
    rules:
      - alert: UnloopForwardingLoop
        expr: unloop_upstream_looping == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.to }} sends queries for {{ $labels.zone }} back to {{ $labels.instance }}"
          description: "`unloop status` shows the cause and the command that fixes it."

      # An upstream that loops counts as down.
      - alert: UnloopAllUpstreamsDown
        expr: max without (to) (unloop_upstream_up * (1 - unloop_upstream_looping)) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has no working upstream for {{ $labels.zone }}"
          description: "Names that are not cached fail. `unloop override set` names another upstream."

      - alert: UnloopOverrideBroken
        expr: unloop_override_broken == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The override file of {{ $labels.instance }} does not load"
          description: "The last good one is in force. `unloop status` shows the line at fault."

      - alert: UnloopNodeCacheBypassed
        expr: unloop_node_cache_intercepting == 0 or unloop_node_cache_bypassing_clients > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Pods' queries go around the cache on {{ $labels.instance }}"
          description: "The override does not apply to them. `unloop status` on that node says why."
