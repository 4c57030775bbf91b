# One address that leads each pod to the unloop of its own node. CoreDNS's Corefile names it.
apiVersion: v1
kind: Service
metadata:
  name: unloop
  labels: { app.kubernetes.io/name: unloop }
spec:
  selector: { app.kubernetes.io/name: unloop }
  internalTrafficPolicy: Local
  # While unloop is down, the node then refuses queries at once. kube-proxy would drop them.
  publishNotReadyAddresses: true
  ports:
    - { name: dns, port: 53, protocol: UDP }
    - { name: dns-tcp, port: 53, protocol: TCP }
    - { name: metrics, port: 9154 }
