# A copy of the cluster's CoreDNS Deployment, which ../sidecar and ../replacement patch.
# It is named coredns-unloop, so that an upgrade of the cluster neither checks nor resets it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
nameSuffix: -unloop
patches:
  - path: copy.yaml
