# unloop beside CoreDNS, as its only upstream. See docs/sidecar.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - ../coredns
patches:
  - path: patch.yaml
configMapGenerator:
  - name: unloop-sidecar
    files: [Corefile=unloop.Corefile]
  - name: coredns-with-unloop
    files: [Corefile=coredns.Corefile]
images:
  - name: unloop
    newName: unloop # Where you pushed the image.
    newTag: 0.1.0
