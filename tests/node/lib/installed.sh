# shellcheck shell=bash
# docs/kubeadm.md and docs/k3s.md, which take the same steps. A scenario sets `target` and `unit`.

install_and_override() {
    all_resolve 192.0.2.1
    step install
    prints "systemctl restart $unit" ./unloop install "$target" --take-over
    unloop override set 10.1.0.2
    systemctl restart "$unit"
    system delete pod -l k8s-app=kube-dns >/dev/null
    new_client_pods
    all_resolve 192.0.2.2
    step "no lookup bypasses the override"
    for _ in {1..10}; do resolves client 192.0.2.2; done
    resolves node "$(kubectl get service web -o 'jsonpath={.spec.clusterIP}')" web.default.svc.cluster.local

    step override
    unloop override set 10.1.0.3
    all_resolve 192.0.2.3
}

upgrade_unloop() {
    step "upgrade, with queries from a pod"
    new_release
    loses_nothing 10.96.0.10 omits 'Left to do' ./unloop install "$target"
    all_resolve 192.0.2.3
}

# The caller reboots afterwards, as `uninstall` advises, and then runs `finish_uninstall`.
begin_uninstall() {
    step uninstall
    prints 'pod default/hostnet' fails unloop uninstall "$target" --now
    prints 'pod kube-system/kube-apiserver-node1' unloop uninstall "$target"
    resolves node 192.0.2.1
    resolves client 192.0.2.3
    systemctl restart "$unit"
    system delete pod -l k8s-app=kube-dns >/dev/null
    pods_resolve 192.0.2.1
    step "host-network pods still ask unloop, so it stays"
    prints 'pod kube-system/kube-apiserver-node1' fails unloop uninstall "$target" --now
    resolves hostnet 192.0.2.3
}

finish_uninstall() {
    cluster_is_back
    unloop uninstall "$target" --now
    all_resolve 192.0.2.1
    [ ! -e /etc/unloop ]
    step "new pods start without it"
    new_client_pods
    all_resolve 192.0.2.1
}
