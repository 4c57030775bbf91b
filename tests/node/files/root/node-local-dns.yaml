# A NodeLocal DNSCache with the arguments, volumes, ports, probe and privileges of the stock one,
# after its guide's substitutions for kube-proxy in iptables mode. Only the image is unloop's.
apiVersion: v1
kind: Service
metadata: { name: kube-dns-upstream, namespace: kube-system, labels: { k8s-app: kube-dns } }
spec:
  selector: { k8s-app: kube-dns }
  ports: [{ name: dns, port: 53, protocol: UDP }, { name: dns-tcp, port: 53, protocol: TCP }]
---
apiVersion: v1
kind: ConfigMap
metadata: { name: node-local-dns, namespace: kube-system }
data:
  Corefile: |
    (both) {
        bind 169.254.20.10 10.96.0.10
        prometheus :9253
        errors
        loop
        reload
    }
    cluster.local:53 in-addr.arpa:53 ip6.arpa:53 {
        import both
        health 169.254.20.10:8080
        cache 30
        forward . __PILLAR__CLUSTER__DNS__ {
            force_tcp
        }
    }
    .:53 {
        import both
        cache 30
        forward . __PILLAR__UPSTREAM__SERVERS__
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: node-local-dns, namespace: kube-system }
spec:
  selector: { matchLabels: { k8s-app: node-local-dns } }
  updateStrategy: { rollingUpdate: { maxUnavailable: 10% } }
  template:
    metadata:
      labels: { k8s-app: node-local-dns }
      annotations: { prometheus.io/port: "9253" }
    spec:
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-node-critical
      containers:
        - name: node-cache
          image: unloop:0.1.0
          args: [-localip, "169.254.20.10,10.96.0.10", -conf, /etc/Corefile, -upstreamsvc, kube-dns-upstream, -pidfile, /tmp/node-cache.pid]
          securityContext: { capabilities: { add: [NET_ADMIN] } }
          resources: { requests: { cpu: 25m, memory: 5Mi } }
          ports: [{ containerPort: 53, protocol: UDP }, { containerPort: 53 }, { containerPort: 9253 }]
          livenessProbe: { httpGet: { host: 169.254.20.10, port: 8080, path: /health }, initialDelaySeconds: 60, timeoutSeconds: 5 }
          volumeMounts:
            - { name: lock, mountPath: /run/xtables.lock }
            - { name: template, mountPath: /etc/coredns }
            - { name: kube-dns, mountPath: /etc/kube-dns }
      volumes:
        - { name: lock, hostPath: { path: /run/xtables.lock, type: FileOrCreate } }
        - { name: template, configMap: { name: node-local-dns, items: [{ key: Corefile, path: Corefile.base }] } }
        - { name: kube-dns, configMap: { name: kube-dns, optional: true } }
