# unloop in place of the CoreDNS image, running the cluster's Corefile. See docs/sidecar.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../coredns
patches:
  - path: patch.yaml
images:
  - name: unloop
    newName: unloop # Where you pushed the image.
    newTag: 0.1.0
