apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unloop
  labels: { app.kubernetes.io/name: unloop }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: unloop }
  template:
    metadata:
      labels: { app.kubernetes.io/name: unloop }
    spec:
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      nodeSelector: { kubernetes.io/os: linux }
      tolerations:
        - operator: Exists
      containers:
        - name: unloop
          image: unloop
          args: [serve, --conf, /etc/unloop/Corefile]
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
            - { name: UNLOOP_STATE_DIR, value: /var/lib/unloop }
            - { name: UNLOOP_OVERRIDE, value: /etc/unloop-override/upstreams.conf }
            - { name: UNLOOP_WORKERS, value: "2" }
          ports:
            - { name: dns, containerPort: 53, protocol: UDP }
            - { name: dns-tcp, containerPort: 53, protocol: TCP }
            - { name: metrics, containerPort: 9154 }
          livenessProbe:
            httpGet: { host: 127.0.0.1, path: /health, port: 8053 }
          readinessProbe:
            httpGet: { host: 127.0.0.1, path: /ready, port: 8153 }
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
            capabilities: { add: [NET_BIND_SERVICE], drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/unloop, readOnly: true }
            - { name: override, mountPath: /etc/unloop-override, readOnly: true }
            - { name: state, mountPath: /var/lib/unloop }
      volumes:
        - name: config
          configMap: { name: unloop-node }
        # Where `sudo unloop override set` writes, on the node.
        - name: override
          hostPath: { path: /var/lib/unloop, type: DirectoryOrCreate }
        - name: state
          emptyDir: { sizeLimit: 16Mi }
