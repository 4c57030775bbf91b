# shellcheck shell=bash
# The sidecar and the replacement of docs/sidecar.md, which take the same steps.
# A scenario sets `base`, and the `container` in which unloop runs.

copy=deployment/coredns-unloop

export_and_apply() {
    system get deployment coredns -o yaml >config/kubernetes/coredns/deployment.yaml
    kubectl apply -k "config/kubernetes/$base"
}

switch_over() {
    export_and_apply
    rolled_out $copy
    system scale deployment coredns --replicas 0
    within 60 dns_pods_are 2
}

set_override() {
    system create configmap unloop-override --from-literal=upstreams.conf="$1" --dry-run=client -o yaml |
        kubectl apply -f - >/dev/null
    nudge k8s-app=kube-dns
}

# The node and host-network pods keep the lease's resolver.
override_holds() {
    pods_resolve "$1"
    within 30 eval "resolves client $1 && resolves client $1 && resolves client $1"
    resolves hostnet 192.0.2.1
    resolves node 192.0.2.1
}

roll_out() { export_and_apply; rolled_out $copy; within 60 dns_pods_are 2; }

# The previous release had the same patches, and applied them to the original.
patch_the_original() {
    cp -r config/kubernetes previous
    echo 'resources: [deployment.yaml]' >previous/coredns/kustomization.yaml
    system get deployment coredns -o yaml >previous/coredns/deployment.yaml
    kubectl apply -k "previous/$base"
    rolled_out
    within 60 dns_pods_are 2
}

# The commands of CHANGELOG.md.
leave_the_patched_original() {
    switch_over
    system rollout undo deployment coredns --to-revision 1
}

original() { system get deployment coredns -o json | jq -S .spec.template; }
corefile() { system get configmap coredns -o 'jsonpath={.data.Corefile}'; }

main() {
    step "install, as the previous release did"
    original >stock.json
    corefile >stock.Corefile
    patch_the_original
    all_resolve 192.0.2.1
    step override
    set_override 'nameserver 10.1.0.2'
    override_holds 192.0.2.2

    step "upgrade from that, with queries from a pod"
    loses_nothing 10.96.0.10 leave_the_patched_original
    original | diff stock.json -
    corefile | diff stock.Corefile -
    dns_pods_are 2
    override_holds 192.0.2.2
    prints 10.1.0.2 system exec $copy -c "$container" -- unloop status
    reboot_then after_reboot
}

after_reboot() {
    cluster_is_back
    override_holds 192.0.2.2

    step "upgrade, with queries from a pod"
    use_image "$base" next
    loses_nothing 10.96.0.10 roll_out
    override_holds 192.0.2.2

    kubeadm_upgrade
    [ "$(system get deployment coredns -o 'jsonpath={.spec.replicas}')" = 0 ]
    override_holds 192.0.2.2

    step "a broken override stops a rollout"
    set_override 'nameserver 10.1.0.999'
    system rollout restart $copy
    fails system rollout status $copy --timeout=25s
    override_holds 192.0.2.2
    set_override 'nameserver 10.1.0.3'
    rolled_out $copy
    override_holds 192.0.2.3

    step uninstall
    system scale deployment coredns --replicas 2
    rolled_out
    kubectl delete -k "config/kubernetes/$base"
    within 60 dns_pods_are 2
    all_resolve 192.0.2.1

    step "install, beside an original that is not patched"
    switch_over
    override_holds 192.0.2.3
}
