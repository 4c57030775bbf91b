# For a Cozystack `Kubernetes` resource: the tenant's CoreDNS forwards to unloop, which follows the
# parent's DNS pods. See docs/talos.md.
addons:
  coredns:
    valuesOverride:
      coredns:
        extraContainers:
          - name: unloop
            image: registry.example/unloop:0.1.0
            args:
              - serve
              - --listen=127.0.0.1:5353
              - --upstream=k8s://kube-system/kube-dns?kubeconfig=/etc/unloop-parent/kubeconfig
            env:
              - { name: UNLOOP_WORKERS, value: "2" }
            resources:
              requests: { cpu: 25m, memory: 32Mi }
              limits: { memory: 128Mi }
            securityContext:
              runAsNonRoot: true
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              seccompProfile: { type: RuntimeDefault }
              capabilities: { add: [NET_BIND_SERVICE], drop: [ALL] }
            volumeMounts:
              - { name: unloop-parent, mountPath: /etc/unloop-parent, readOnly: true }
              - { name: unloop-state, mountPath: /var/lib/unloop }
        # Helm replaces a list whole, so these two also hold what Cozystack puts in them.
        extraVolumes:
          - { name: coredns-custom, configMap: { name: coredns-custom, optional: true } }
          - { name: unloop-parent, secret: { secretName: unloop-parent } }
          - { name: unloop-state, emptyDir: { sizeLimit: 16Mi } }
        servers:
          - port: 53
            zones: [{ zone: ., use_tcp: true }]
            plugins:
              - { name: forward, parameters: ". 127.0.0.1:5353" }
              - name: kubernetes
                parameters: cluster.local in-addr.arpa ip6.arpa
                configBlock: |-
                  ttl 30
                  pods insecure
                  fallthrough in-addr.arpa ip6.arpa
              - { name: cache, parameters: "30" }
              - { name: health, configBlock: lameduck 10s }
              - { name: import, parameters: /etc/coredns/custom/*.override }
              - { name: prometheus, parameters: "0.0.0.0:9153" }
              - { name: errors }
              - { name: loadbalance }
              - { name: loop }
              - { name: ready }
              - { name: reload }
