# unloop on each node's own address, with the override in a file on the node. See docs/sidecar.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - daemonset.yaml
  - service.yaml
configMapGenerator:
  - name: unloop-node
    files: [Corefile]
images:
  - name: unloop
    newName: unloop # Where you pushed the image.
    newTag: 0.1.0
