# needs: cluster
# NodeLocal DNSCache's manifest, with only the image changed.
. lib/doctor.sh
. lib/node_cache.sh
cache=node-local-dns cache_pods=k8s-app=node-local-dns

new_image() { system set image daemonset/$cache node-cache=unloop:next; cache_rolled_out; within 60 is_intercepted; }

main() {
    step install
    kubectl apply -f node-local-dns.yaml
    cache_rolled_out
    within 60 is_intercepted
    all_resolve 192.0.2.1
    prints 192.0.2.1 kubectl exec client -- nslookup -type=a a.example. 169.254.20.10
    prints OK curl -sS 169.254.20.10:8080/health
    prints 'coredns_nodecache_setup_errors_total.errortype="iptables". 0' curl -sS localhost:9353/metrics
    prints '^node1 +[0-9.]+ +not followed +2 healthy' ./unloop status --cluster
    within 60 is_clean

    step "stub domains and upstream nameservers"
    system create configmap kube-dns --from-literal=stubDomains='{"corp.example": ["10.1.0.3"]}' \
        --from-literal=upstreamNameservers='["10.1.0.2"]'
    nudge $cache_pods
    within 120 resolves client 192.0.2.3 git.corp.example
    pods_resolve 192.0.2.2

    step "the link is put back"
    ip link delete nodelocaldns
    within 10 is_intercepted

    step "a rollout, in which the old pod ends first"
    loses_nothing 10.96.0.10 new_image
    survives_two_kills

    step uninstall
    kubectl delete -f node-local-dns.yaml
    node_is_as_before
    all_resolve 192.0.2.1
}
