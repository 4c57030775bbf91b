#cloud-config
# Makes unloop a tenant VM's resolver. See docs/tenant-vm.md.
write_files:
  # The override. On its first start, the service takes ownership of this directory.
  - path: /var/lib/unloop/upstreams.conf
    content: |
      # A resolver that the tenant cluster's Service range does not shadow.
      nameserver 192.0.2.53
      # Or, with the kubeconfig below, the parent cluster's DNS pods:
      # nameserver k8s://kube-system/kube-dns?kubeconfig=/var/lib/unloop/parent.kubeconfig
  # - path: /var/lib/unloop/parent.kubeconfig
  #   permissions: "0600"
  #   content: |
  #     (what config/kubernetes/parent-access/kubeconfig prints)
runcmd:
  # Best built into the VM's image. Otherwise fetch it by address, since DNS may not work yet.
  - [curl, -fsSL, -o, /usr/local/bin/unloop, "https://192.0.2.80/unloop"]
  - [chmod, "755", /usr/local/bin/unloop]
  # Before the kubelet joins. k3s and RKE2 will find unloop too. For kubeadm, use that target.
  - [/usr/local/bin/unloop, install, systemd, --take-over]
