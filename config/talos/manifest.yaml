version: v1alpha1
metadata:
  name: unloop
  version: 0.1.0
  author: unloop
  description: A DNS forwarder that routes around forwarding loops.
  compatibility:
    talos:
      version: ">= v1.7.0"
