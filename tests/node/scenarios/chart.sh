# needs: cluster
# The Helm chart and `--cluster` of docs/node-cache.md, from start to finish.
. lib/doctor.sh
. lib/node_cache.sh
cache=unloop cache_pods=app.kubernetes.io/name=unloop

objects() { kubectl get -A -o name configmaps,daemonsets,roles,rolebindings,secrets,serviceaccounts,services; }
own_rules() { cat <<'END'
sub("\n *forward "; "\n    hosts {\n192.0.2.77 fixed.example\nfallthrough\n}\nrewrite name alias.example fixed.example\nforward ")
END
}
# What the node gets at the cluster DNS address, but for TTLs and the order of records.
answers() {
    local web
    web=$(kubectl get service web -o 'jsonpath={.spec.clusterIP}')
    for question in fixed.example alias.example other.example 'other.example AAAA' none.test web.default.svc.cluster.local \
        none.default.svc.cluster.local '_dns._udp.kube-dns.kube-system.svc.cluster.local SRV' "-x $web" '-x 192.0.2.200'; do
        dig @10.96.0.10 +noall +comments +answer +nottlid $question | grep -oE 'status: [A-Z]+|^[^;].*'
    done
}

main() {
    edit_coredns "$(own_rules)"
    resolves client 192.0.2.77 fixed.example
    answers >answers.before
    objects >objects.before

    step "install: pods get what they got before"
    chart
    is_intercepted
    diff answers.before <(answers)
    diff answers.before <(answers)
    resolves client 192.0.2.77 fixed.example
    all_resolve 192.0.2.1
    prints '^node1 +[0-9.]+ +current +1 healthy' unloop status --cluster
    within 60 is_clean
    overrides
    flood
    firewall
    rollouts
    survives_two_kills
    installed_service
    reboot_then after_reboot
}

overrides() {
    step "the cluster's override, and the node's own"
    unloop override set --cluster 10.1.0.2
    within 10 resolves client 192.0.2.2
    pods_resolve 192.0.2.2
    prints web.default dig @10.96.0.10 -x "$(kubectl get service web -o 'jsonpath={.spec.clusterIP}')"
    omits warning unloop override set --zone corp.example 10.1.0.3
    resolves client 192.0.2.3 git.corp.example
    prints '^node1 +[0-9.]+ +current, and its own' unloop status --cluster
    unloop override unset --zone corp.example
}

flood() {
    step "top names the pod that floods"
    kubectl exec client -- steady 10.96.0.10 300 10 flood.example >/dev/null &
    within 20 kubectl exec client -- pidof steady
    unloop top --for 4s --json | jq -e '.clients[0].pod == "default/client"'
    wait $! || true
}

firewall() {
    step "a firewall that drops pods' packets to the node leaves them to CoreDNS"
    iptables -I INPUT -i cni0 -p udp --dport 53 -j DROP
    within 30 resolves client 192.0.2.1
    prints 'a firewall .* drops DNS between unloop and 10\.244\.' unloop status
    iptables -D INPUT -i cni0 -p udp --dport 53 -j DROP
    system rollout restart daemonset/unloop
    cache_rolled_out
    pods_resolve 192.0.2.2
}

rollouts() {
    step "a rollout"
    loses_nothing 10.96.0.10 chart --set image.tag=next
    resolves client 192.0.2.2

    step "a broken override stays out of force, and holds a rollout back"
    system patch configmap unloop-override -p '{"data": {"upstreams.conf": "nameserver 10.1.0.999"}}'
    system rollout restart daemonset/unloop
    within 90 prints 'leaving queries to the running unloop' system logs --selector $cache_pods
    for _ in {1..5}; do resolves client 192.0.2.2; done
    prints 'broken' fails unloop status --cluster
    unloop override set --cluster 10.1.0.2
    cache_rolled_out
}

installed_service() {
    step "a service made by install follows the override too"
    kubectl apply -k config/kubernetes/override-access
    within 30 config/kubernetes/parent-access/kubeconfig https://192.168.7.2:6443 unloop-follower
    (umask 077; config/kubernetes/parent-access/kubeconfig https://192.168.7.2:6443 unloop-follower >/root/follower.kubeconfig)
    unloop install systemd --follow-cluster /root/follower.kubeconfig >/dev/null
    within 20 prints 192.0.2.2 dig @127.0.0.1 a.example
    unloop override set --cluster 10.1.0.3
    within 10 prints 192.0.2.3 dig @127.0.0.1 b.example
    pods_resolve 192.0.2.3
    # Its copy must do at the next boot.
    mv /root/follower.kubeconfig{,.away}
}

after_reboot() {
    prints 192.0.2.3 dig @127.0.0.1 c.example
    prints "the cluster's last good override is in force" unloop status
    cluster_is_back
    pods_resolve 192.0.2.3
    unloop uninstall systemd --now >/dev/null
    hash -r
    kubectl delete -k config/kubernetes/override-access
    within 60 is_intercepted

    step "the tenant fault: CoreDNS's upstream is its own address"
    unloop override unset --cluster
    set_lease 10.96.0.10
    fresh_dns_pods
    lookup_fails
    rolled_out
    within 60 prints 'looping' unloop status --cluster
    cure error resolver-in-service-cidr
    grep -q -- --cluster /run/fix
    pods_resolve 192.0.2.2
    resolves node 192.0.2.2
    within 20 prints NXDOMAIN dig @10.96.0.10 -x 192.0.2.201
    unloop status
    set_lease 192.168.7.1
    fresh_dns_pods
    rolled_out

    step uninstall
    helm uninstall unloop -n kube-system --wait
    node_is_as_before
    diff objects.before <(objects | grep -v /unloop-override)
    all_resolve 192.0.2.1
    diff answers.before <(answers)
}
