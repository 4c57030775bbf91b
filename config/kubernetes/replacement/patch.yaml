# CoreDNS's arguments, ports, probes and limits stay as they are.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  namespace: kube-system
spec:
  template:
    spec:
      containers:
        - name: coredns
          image: unloop
          env:
            - { name: UNLOOP_STATE_DIR, value: /var/lib/unloop }
            - { name: UNLOOP_OVERRIDE, value: /etc/unloop-override/upstreams.conf }
            - { name: UNLOOP_WORKERS, value: "2" }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            capabilities: { add: [NET_BIND_SERVICE], drop: [ALL] }
          volumeMounts:
            - { name: unloop-override, mountPath: /etc/unloop-override, readOnly: true }
            - { name: unloop-state, mountPath: /var/lib/unloop }
      volumes:
        - name: unloop-state
          emptyDir: { sizeLimit: 16Mi }
        # Not among these manifests, so that applying them again never resets it.
        - name: unloop-override
          configMap: { name: unloop-override, optional: true }
