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
        - name: unloop
          image: unloop
          args: [serve, --conf, /etc/unloop/Corefile]
          env:
            - { name: UNLOOP_STATE_DIR, value: /var/lib/unloop }
            - { name: UNLOOP_OVERRIDE, value: /etc/unloop-override/upstreams.conf }
            - { name: UNLOOP_WORKERS, value: "2" }
          ports:
            - { name: unloop-metrics, containerPort: 9154 }
          livenessProbe:
            httpGet: { path: /health, port: 8053 }
          readinessProbe:
            httpGet: { path: /ready, port: 8153 }
          resources:
            requests: { cpu: 25m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            # Port 5353 needs none, but the kernel refuses to run a binary without its file capability.
            capabilities: { add: [NET_BIND_SERVICE], drop: [ALL] }
          volumeMounts:
            - { name: unloop-config, mountPath: /etc/unloop, readOnly: true }
            - { name: unloop-override, mountPath: /etc/unloop-override, readOnly: true }
            - { name: unloop-state, mountPath: /var/lib/unloop }
      volumes:
        # A Corefile of its own: the original's pods have no sidecar to forward to.
        - name: config-volume
          configMap: { name: coredns-with-unloop }
        - name: unloop-config
          configMap: { name: unloop-sidecar }
        - name: unloop-state
          emptyDir: { sizeLimit: 16Mi }
        # Not among these manifests, so that applying them again never resets it.
        - name: unloop-override
          configMap: { name: unloop-override, optional: true }
