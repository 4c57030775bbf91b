# For the parent cluster: lets tenant VMs follow its DNS Service. See docs/tenant-vm.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - access.yaml
