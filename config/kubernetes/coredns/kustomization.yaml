# The CoreDNS Deployment that ../sidecar and ../replacement patch.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
