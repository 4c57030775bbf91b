# needs: cluster
# docs/directives/kernel_cache.md, with the chart and with the installed service.
. lib/node_cache.sh
cache=unloop cache_pods=app.kubernetes.io/name=unloop

kernel_hits() { ./unloop status --json | jq .kernel_cache.hits; }
hits_the_kernel() { # COMMAND...
    local before
    before=$(kernel_hits)
    "$@" >/dev/null && (($(kernel_hits) > before))
}
pod_hits() {
    for library in glibc musl; do
        within 20 hits_the_kernel kubectl exec client -- gai-$library $library.example
    done
}

main() {
    step "the chart"
    chart --set kernelCache=true
    pod_hits
    all_resolve 192.0.2.1
    omits warning ./unloop status

    step "a new pod"
    new_client_pods
    pod_hits

    step "an override"
    ./unloop override set --cluster 10.1.0.2
    within 10 resolves client 192.0.2.2 glibc.example
    pod_hits
    resolves client 192.0.2.2 glibc.example

    step "a rollout"
    loses_nothing 10.96.0.10 chart --set kernelCache=true --set image.tag=next
    pod_hits
    survives_two_kills
    pod_hits

    step uninstall
    helm uninstall unloop -n kube-system --wait
    node_is_as_before
    resolves client 192.0.2.1 glibc.example

    step "the installed service"
    ./unloop install systemd --take-over --kernel-cache >/dev/null
    within 20 hits_the_kernel gai-glibc host.example
    ./unloop restart
    within 20 hits_the_kernel gai-glibc host.example
    omits warning ./unloop status
    ./unloop install systemd --kernel-cache=false >/dev/null
    [ "$(kernel_hits)" = null ]
}
