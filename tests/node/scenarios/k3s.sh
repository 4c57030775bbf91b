# needs: cluster
# docs/k3s.md, from start to finish, on a stand-in for k3s around the real kubelet.

. lib/installed.sh
target=k3s unit=k3s

main() {
    ./become-k3s
    install_and_override
    reboot_then after_reboot
}

after_reboot() {
    cluster_is_back
    all_resolve 192.0.2.3
    upgrade_unloop
    step "k3s resets CoreDNS when it starts"
    systemctl restart k3s
    new_dns_pods
    all_resolve 192.0.2.3
    begin_uninstall
    reboot_then finish_uninstall
}
