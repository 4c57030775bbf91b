# needs: cluster
# docs/kubeadm.md, from start to finish.

. lib/installed.sh
target=kubeadm unit=kubelet

main() {
    install_and_override
    reboot_then after_reboot
}

after_reboot() {
    cluster_is_back
    all_resolve 192.0.2.3
    upgrade_unloop
    kubeadm_upgrade
    new_dns_pods
    new_client_pods
    all_resolve 192.0.2.3
    begin_uninstall
    reboot_then finish_uninstall
}
