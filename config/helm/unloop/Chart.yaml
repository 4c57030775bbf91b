apiVersion: v2
name: unloop
description: A DNS cache on each node, with one override of its upstreams for the whole cluster
version: 0.1.0
appVersion: 0.1.0
# For a DaemonSet's maxSurge.
kubeVersion: ">=1.22.0-0"
keywords: [dns, cache, node-local-dns]
