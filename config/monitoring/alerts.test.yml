# Run with: promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: a loop fires once it has lasted, and ends when it heals
    interval: 1m
    input_series:
      - series: unloop_upstream_looping{instance="node1", zone=".", to="192.0.2.1:53"}
        values: 0 1 1 0
      - series: unloop_upstream_looping{instance="node1", zone=".", to="192.0.2.2:53"}
        values: 0 0 0 0
    alert_rule_test:
      - { alertname: UnloopForwardingLoop, eval_time: 1m }
      - alertname: UnloopForwardingLoop
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: node1, zone: ., to: "192.0.2.1:53" }
            exp_annotations:
              summary: 192.0.2.1:53 sends queries for . back to node1
              description: "`unloop status` shows the cause and the command that fixes it."
      - { alertname: UnloopForwardingLoop, eval_time: 3m }

  - name: one upstream that is up and does not loop is enough, unless of another zone or node
    interval: 1m
    input_series:
      - series: unloop_upstream_up{instance="node1", zone=".", to="192.0.2.1:53"}
        values: 0 0 0 0 0
      - series: unloop_upstream_up{instance="node1", zone=".", to="192.0.2.2:53"}
        values: 1 1 1 1 1
      - series: unloop_upstream_up{instance="node1", zone="corp.example.", to="192.0.2.3:53"}
        values: 1 1 1 1 1
      - series: unloop_upstream_up{instance="node2", zone=".", to="192.0.2.1:53"}
        values: 1 1 1 1 1
      - series: unloop_upstream_looping{instance="node1", zone=".", to="192.0.2.1:53"}
        values: 0 0 0 0 0
      - series: unloop_upstream_looping{instance="node1", zone=".", to="192.0.2.2:53"}
        values: 0 0 0 1 1
      - series: unloop_upstream_looping{instance="node1", zone="corp.example.", to="192.0.2.3:53"}
        values: 0 0 0 0 0
      - series: unloop_upstream_looping{instance="node2", zone=".", to="192.0.2.1:53"}
        values: 0 0 0 0 0
    alert_rule_test:
      - { alertname: UnloopAllUpstreamsDown, eval_time: 2m }
      - alertname: UnloopAllUpstreamsDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: node1, zone: . }
            exp_annotations:
              summary: node1 has no working upstream for .
              description: "Names that are not cached fail. `unloop override set` names another upstream."

  - name: a typo that is soon corrected does not fire, and one that stays does
    interval: 1m
    input_series:
      - series: unloop_override_broken{instance="node1"}
        values: 1 1 1 0 1 1 1 1 1 1
    alert_rule_test:
      - { alertname: UnloopOverrideBroken, eval_time: 6m }
      - alertname: UnloopOverrideBroken
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning, instance: node1 }
            exp_annotations:
              summary: The override file of node1 does not load
              description: "The last good one is in force. `unloop status` shows the line at fault."

  - name: queries that go around the node's cache fire, whether all or only some clients' do
    interval: 1m
    input_series:
      - series: unloop_node_cache_intercepting{instance="node1", address="10.96.0.10"}
        values: 0x6
      - series: unloop_node_cache_intercepting{instance="node2", address="10.96.0.10"}
        values: 1x6
      - series: unloop_node_cache_bypassing_clients{instance="node1"}
        values: 0x6
      - series: unloop_node_cache_bypassing_clients{instance="node2"}
        values: 2x6
    alert_rule_test:
      - { alertname: UnloopNodeCacheBypassed, eval_time: 4m }
      - alertname: UnloopNodeCacheBypassed
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: node1, address: 10.96.0.10 }
            exp_annotations:
              summary: Pods' queries go around the cache on node1
              description: "The override does not apply to them. `unloop status` on that node says why."
          - exp_labels: { severity: warning, instance: node2 }
            exp_annotations:
              summary: Pods' queries go around the cache on node2
              description: "The override does not apply to them. `unloop status` on that node says why."
