# needs: systemd
# A host with no cluster: take-over, override, reboot and uninstall.

main() {
    resolves node 192.0.2.1
    step install
    ./unloop install systemd --take-over --upstream 10.1.0.2
    resolves node 192.0.2.2
    step override
    unloop override set 10.1.0.3
    within 5 resolves node 192.0.2.3
    reboot_then after_reboot
}

after_reboot() {
    resolves node 192.0.2.3
    step uninstall
    unloop uninstall systemd
    within 10 resolves node 192.0.2.1
    fails systemctl -q is-active unloop
}
