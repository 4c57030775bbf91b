apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  kubernetesVersion: v1.34.3
  certificateRenewal: false
  etcdUpgrade: false
  imagePullPolicy: Never
  # It wants the kernel's configuration. The checks of CoreDNS stay on.
  ignorePreflightErrors: [SystemVerification]
