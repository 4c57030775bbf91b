# needs: systemd
# Sequences after which k3s or Docker could fall back to 8.8.8.8. Both are stand-ins.

. lib/networks.sh

main() {
    attach pod 10.42.0.1/24 10.42.0.2/24
    step "the cloud-init file's command, and then Docker"
    install -D -m 644 /dev/stdin /var/lib/unloop/upstreams.conf <<<'nameserver 10.1.0.2'
    # shellcheck disable=SC2046
    ./unloop $(tail -1 config/tenant-vm/cloud-init.yaml | tr -d '[],' | cut -d' ' -f5-) >/dev/null
    # Docker's default network gets the host's file without its loopback nameservers.
    grep -v '^nameserver 127\.' /etc/resolv.conf >/run/docker-resolv.conf
    container_resolves pod /run/docker-resolv.conf 192.0.2.2
    mkdir /etc/docker
    prints 8.8.8.8 fails unloop install systemd --listen 127.0.0.1

    step "and then k3s, as a server or an agent"
    for unit in k3s k3s-agent; do
        add_k3s $unit
        container_resolves pod /run/coredns-resolv.conf 192.0.2.2
        remove_k3s $unit
    done

    step "k3s's uninstall script, and k3s again"
    add_k3s k3s
    unloop install k3s >/dev/null
    remove_k3s k3s
    add_k3s k3s
    container_resolves pod /run/coredns-resolv.conf 192.0.2.2

    step "after uninstall, k3s chooses for itself"
    unloop uninstall k3s >/dev/null
    systemctl restart k3s
    unloop uninstall k3s --now >/dev/null
    prints '^nameserver 192.168.7.1$' cat /run/coredns-resolv.conf
    omits 169.254 cat /run/coredns-resolv.conf
}
