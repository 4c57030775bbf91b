apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unloop
  labels: { app.kubernetes.io/name: unloop }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: unloop }
  # The new pod serves the port beside the old one, which stops once the new one has stayed ready.
  # So the pod declares no `ports`: the scheduler would take them for a conflict.
  updateStrategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  minReadySeconds: 5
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
      initContainers:
        # The kubelet makes the directory for root, and the daemon must write there.
        - name: state
          image: unloop
          args: [grant-state-dir, "65532"]
          resources:
            requests: { cpu: 25m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            capabilities: { add: [CHOWN, NET_BIND_SERVICE], drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/unloop }
      containers:
        - name: unloop
          image: unloop
          # In CoreDNS's form, unloop shares its port as CoreDNS does.
          args: [-conf, /etc/unloop/Corefile]
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
            - { name: UNLOOP_STATE_DIR, value: /var/lib/unloop }
            - { name: UNLOOP_WORKERS, value: "2" }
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
            - { name: state, mountPath: /var/lib/unloop }
      volumes:
        - name: config
          configMap: { name: unloop-node }
        # Where `unloop override` and `unloop status` look, on the node.
        - name: state
          hostPath: { path: /var/lib/unloop, type: DirectoryOrCreate }
