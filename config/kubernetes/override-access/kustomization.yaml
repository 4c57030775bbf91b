# Lets a service made by `unloop install` follow the cluster's override. See docs/override.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - access.yaml
