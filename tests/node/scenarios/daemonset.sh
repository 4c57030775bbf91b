# needs: cluster
# The DaemonSet of docs/sidecar.md, from start to finish.

pods=app.kubernetes.io/name=unloop
has_one_pod() { [ "$(system get pods --selector $pods --output name | wc -l)" = 1 ]; }
roll_out() { kubectl apply -k config/kubernetes/daemonset; rolled_out daemonset/unloop; within 30 has_one_pod; }

# edit_corefile OLD NEW
edit_corefile() {
    system get configmap coredns -o json |
        jq --arg old "$1" --arg new "$2" '.data.Corefile |= (split($old) | join($new))' | kubectl replace -f -
    new_dns_pods
    within 60 dns_pods_are 2
}
stock_forward='forward . /etc/resolv.conf {'
our_forward() {
    echo "forward . $(system get service unloop -o 'jsonpath={.spec.clusterIP}') /etc/resolv.conf {"
    echo "       policy sequential"
}

# The node and host-network pods keep the lease's resolver.
override_holds() {
    pods_resolve "$1"
    for _ in {1..5}; do resolves client "$1"; done
    resolves hostnet 192.0.2.1
    resolves node 192.0.2.1
}

crash_twice() {
    for _ in 1 2; do
        within 60 ./unloop status
        kill -KILL "$(pidof unloop)"
        sleep 1
    done
    within 60 ./unloop status
}

main() {
    step install
    roll_out
    edit_corefile "$stock_forward" "$(our_forward)"
    all_resolve 192.0.2.1
    step override
    ./unloop override set 10.1.0.2
    override_holds 192.0.2.2
    prints '10.1.0.2:53 +healthy' ./unloop status

    step "DNS and metrics are closed to public addresses"
    lan ip address add 203.0.113.9/32 dev lo
    prints coredns_dns_requests_total lan curl -sS --max-time 5 --interface 10.1.0.2 192.168.7.2:9154/metrics
    prints 'Empty reply|reset' fails lan curl -sS --max-time 5 --interface 203.0.113.9 192.168.7.2:9154/metrics
    prints REFUSED lan dig -b 203.0.113.9 @192.168.7.2 a.example
    reboot_then after_reboot
}

after_reboot() {
    cluster_is_back
    override_holds 192.0.2.2

    step "upgrade, with queries straight to the node's address, which have no way round"
    use_image daemonset next
    loses_nothing 192.168.7.2 roll_out
    override_holds 192.0.2.2
    prints '10.1.0.2:53 +healthy' ./unloop status

    step "a new pod has the last good copy of a broken override"
    echo 'nameserver 10.1.0.999' >/var/lib/unloop/upstreams.conf
    system rollout restart daemonset/unloop
    rolled_out daemonset/unloop
    within 30 has_one_pod
    override_holds 192.0.2.2
    echo 'nameserver 10.1.0.3' >/var/lib/unloop/upstreams.conf

    step "CoreDNS has a way round two crashes, and the kubelet's back-off"
    QUERIES_FROM=client under_load 10.96.0.10 crash_twice
    ((lost <= 6))
    override_holds 192.0.2.3

    kubeadm_upgrade
    new_dns_pods
    override_holds 192.0.2.3

    step uninstall
    edit_corefile "$(our_forward)" "$stock_forward"
    kubectl delete -k config/kubernetes/daemonset
    all_resolve 192.0.2.1
}
