# docs/node-cache.md explains these.

image:
  repository: unloop # Where you pushed the image.
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Whatever is left empty is read from the cluster. `helm template` cannot do that, and needs `addresses`.
clusterDNS:
  service: "" # The DNS Service in kube-system.
  addresses: []
  selector: {} # The labels of its pods.
  targetPort: 0 # Their DNS port.
  domain: ""
  # More zones that only cluster DNS knows, and that an override's `nameserver` must leave alone.
  zones: []
  # Whether unloop answers at `addresses`. That cannot work under IPVS or Cilium.
  intercept: true

# More addresses to answer at, such as 169.254.20.10, for kubelets that name one as cluster DNS.
localAddresses: []

cache:
  capacity: 9984 # Of answers, and again of denials.
  # The most seconds for which an answer and a denial are kept. Neither outlasts its own TTL.
  maxTTL: 30
  maxDenialTTL: 5
  # Whether to shuffle the addresses in each reply, as the stock CoreDNS does.
  shuffle: true

# Whether cache hits are answered in the kernel. That is before the node's firewall and network policy.
kernelCache: false

# The directory on each node that may hold its own upstreams.conf, or "" for none.
nodeOverrideDir: /var/lib/unloop

workers: 2
logFormat: text
ports:
  health: 8053
  ready: 8153
  metrics: 9253
# Who may read the metrics, besides private networks, the node and the API servers.
metricsAllow: []

resources:
  requests: { cpu: 25m, memory: 32Mi }
  limits: { memory: 128Mi }
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
podAnnotations: {}
podLabels: {}
# How many nodes get a new pod at once.
maxSurge: 10%

# The first two need the Prometheus Operator. The dashboard is a ConfigMap for Grafana's sidecar.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
