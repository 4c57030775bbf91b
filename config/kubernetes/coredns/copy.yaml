apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  namespace: kube-system
  # These belong to the original. kubeadm fails if two Deployments have its label.
  annotations: null
  creationTimestamp: null
  generation: null
  resourceVersion: null
  uid: null
  labels: { k8s-app: null, app.kubernetes.io/name: coredns-unloop }
spec:
  # Set your own number here. The original's is 0 once the copy serves.
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: coredns-unloop }
  # The pods keep their other labels, so the DNS Service sends them queries.
  template:
    metadata:
      labels: { app.kubernetes.io/name: coredns-unloop }
status: null
