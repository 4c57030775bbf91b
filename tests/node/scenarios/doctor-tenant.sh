# needs: cluster
# A tenant whose nameserver is its own cluster DNS address, cured in each of the ways there are.
. lib/doctor.sh

main() {
    healthy 192.0.2.1
    by_the_printed_fix
    by_the_guide
    by_the_sidecar
    by_other_ranges
}

tenant_fault() {
    set_lease 10.96.0.10
    fresh_dns_pods
    lookup_fails
}

by_the_printed_fix() {
    step "resolver-in-service-cidr"
    tenant_fault
    cure error resolver-in-service-cidr
    healthy 192.0.2.2
    resolves node 192.0.2.2

    step "stale-pods: they predate the install"
    within 30 finds info stale-pods 'default/hostnet.*kube-system/kube-apiserver-node1'
    cure info stale-pods
    within 180 prints 169.254.53.53 kubectl exec hostnet -- cat /etc/resolv.conf
    within 120 omits stale-pods: sh -c 'unloop doctor | tr ] :'
    resolves hostnet 192.0.2.2
    healthy 192.0.2.2

    step "loop"
    unloop override set 10.96.0.10 >/dev/null
    lookup_fails
    cure error loop
    healthy 192.0.2.2

    step "loop: beside an upstream that works"
    unloop override set 10.96.0.10 10.1.0.3 >/dev/null
    cure warning loop
    healthy 192.0.2.3

    step "resolver-in-service-cidr: unloop's upstream"
    unloop override set 10.96.7.7 >/dev/null
    lookup_fails
    cure error resolver-in-service-cidr 'unloop forwards to'
    healthy 192.0.2.2

    step "stale-pods: they name an address that is gone"
    set_lease 192.168.7.1
    unloop uninstall kubeadm >/dev/null
    systemctl restart kubelet
    fresh_dns_pods
    systemctl stop unloop
    fails kubectl exec hostnet -- gai-musl gone.example
    cure error stale-pods 169.254.53.53
    within 180 resolves hostnet 192.0.2.1
    within 120 unloop uninstall kubeadm --now
    rm -rf /var/lib/unloop /var/lib/private/unloop
    hash -r
    healthy 192.0.2.1
}

by_the_guide() {
    step "the commands of docs/tenant-vm.md"
    tenant_fault
    sudo unloop override set 10.1.0.3 >/dev/null
    sudo unloop install systemd --take-over >/dev/null
    resolves node 192.0.2.3
    step "and then what doctor says of the kubelet"
    cure warning override-not-in-effect
    healthy 192.0.2.3
    remove_unloop kubeadm
}

by_the_sidecar() {
    step "the sidecar"
    system get deployment coredns -o yaml >config/kubernetes/coredns/deployment.yaml
    kubectl apply -k config/kubernetes/sidecar >/dev/null
    rolled_out deployment/coredns-unloop
    system scale deployment coredns --replicas 0 >/dev/null
    tenant_fault
    cure error resolver-in-service-cidr
    nudge k8s-app=kube-dns
    healthy 192.0.2.2

    step "resolver-in-service-cidr: the node's own nameserver"
    cure info resolver-in-service-cidr
    healthy 192.0.2.2
    omits resolver-in-service-cidr findings
    resolves node 192.0.2.2
}

by_other_ranges() {
    step "cidr-overlap"
    local PARENT_CIDR=10.96.0.0/16 pods services
    cure error cidr-overlap parent
    read -r pods services _ < <(tail -1 /run/fix.out)

    step "a new cluster, with $pods and $services"
    kubeadm reset --force >/dev/null 2>&1
    within 30 unloop uninstall kubeadm --now
    rm -rf /var/lib/unloop /var/lib/private/unloop
    hash -r
    systemctl stop etcd
    rm -r /var/lib/etcd
    systemctl start etcd
    ip link delete cni0
    sed -i "s|10.96.0.0/16|$services|; s|10.244.0.0/16|$pods|" kubeadm.yaml
    sed -i "s|10.244.0.0/24|${pods%/*}/24|" /etc/cni/net.d/10-bridge.conflist
    # As a reboot would, this removes the rules for the old DNS address.
    iptables -t nat -F
    conntrack -F 2>/dev/null
    ./init-cluster >/dev/null
    healthy 192.0.2.10
}
