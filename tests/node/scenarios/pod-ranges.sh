# needs: systemd
# Pods with only IPv6, and pods with public addresses that an agent's files do not name.

. lib/networks.sh

main() {
    step "an IPv6-only agent"
    attach pod6 2001:db8:42::1/64 2001:db8:42::2/64
    install -D /dev/stdin /var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf <<<'clusterDNS: ["2001:db8:43::a"]'
    add_k3s k3s-agent
    ./unloop install k3s --take-over >/dev/null
    systemctl start k3s-agent
    within 10 container_resolves pod6 /run/coredns-resolv.conf 192.0.2.1
    resolves node 192.0.2.1
    reboot_then after_reboot
}

after_reboot() {
    attach pod6 2001:db8:42::1/64 2001:db8:42::2/64
    systemctl start k3s-agent
    within 10 container_resolves pod6 /run/coredns-resolv.conf 192.0.2.1
    unloop uninstall k3s --now >/dev/null
    omits fd75 ip address

    step "a dual-stack agent, whose pod has a route and the node no address"
    echo 'clusterDNS: [10.43.0.10, "2001:db8:43::a"]' >/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf
    ./unloop install k3s >/dev/null
    systemctl start k3s-agent
    attach pod4 169.254.1.1/24 169.254.1.2/24
    beyond pod4 ip address add 198.18.0.9/32 dev eth0
    beyond pod4 ip route replace default via 169.254.1.1 src 198.18.0.9
    ip route add 198.18.0.9 via 169.254.1.2
    prints REFUSED beyond pod4 dig @169.254.53.53 routed.example
    ip route replace 198.18.0.9 dev pod4
    within 5 container_resolves pod4 /run/coredns-resolv.conf 192.0.2.1
    behind_a_router
}

behind_a_router() {
    step "doctor's fix for a pod that is refused"
    . lib/doctor.sh
    echo 'clusterDNS: [10.43.0.10]' >/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf
    ./unloop install k3s >/dev/null
    attach services 10.43.0.1/24 10.43.0.10/24
    serve_in /run/netns/services cluster-dns <<<". {
        $(answers cluster.local 10.43.0.1)
    }"
    # `doctor` knows a pod by its cgroup, its logs and a resolv.conf of its own.
    local uid=00000000000000000000000000000001
    mkdir -p /var/log/pods/kube-system_coredns-1_$uid
    systemd-run -q --unit pod$uid -p NetworkNamespacePath=/run/netns/pod4 unshare --mount sh -ec \
        'mount --bind /run/coredns-resolv.conf /etc/resolv.conf; exec sleep 600'
    ip route replace 198.18.0.9 via 169.254.1.2
    within 10 prints REFUSED beyond pod4 dig @169.254.53.53 routed.example
    EDIT='s|allow net .*|& 198.18.0.0/16|' cure error unreachable-from-pods REFUSED
    within 5 container_resolves pod4 /run/coredns-resolv.conf 192.0.2.1
    within 30 is_clean
}
