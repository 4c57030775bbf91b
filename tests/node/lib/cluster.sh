# shellcheck shell=bash
# What scenarios on a cluster use.

system() { kubectl -n kube-system "$@"; }
rolled_out() { system rollout status "${1:-deployment/coredns}" --timeout=180s >/dev/null; }
new_dns_pods() { system rollout restart deployment/coredns >/dev/null; rolled_out; }

new_client_pods() {
    kubectl delete pod client hostnet --ignore-not-found
    kubectl apply -f /root/clients.yaml
    kubectl wait --for=condition=Ready pod client hostnet --timeout=90s
} >/dev/null

# pods_resolve ADDRESS: within a minute, a pod gets it for outside names, and finds a Service.
pods_resolve() {
    within 60 resolves client "$1"
    within 10 resolves client "$(kubectl get service web -o 'jsonpath={.spec.clusterIP}')" web
}

# After a reboot, the API server shows pods as Ready long before they run.
cluster_is_back() {
    within 180 kubectl exec client -- gai-musl web
    within 60 kubectl exec hostnet -- cat /etc/resolv.conf
}

# all_resolve ADDRESS: the node, a pod and a host-network pod all get it for outside names.
all_resolve() {
    pods_resolve "$1"
    within 10 resolves hostnet "$1"
    within 10 resolves node "$1"
}

# To the same version, as there is no other, which still rewrites all that kubeadm owns.
kubeadm_upgrade() {
    step "kubeadm upgrade"
    kubeadm upgrade apply --config /root/upgrade.yaml --yes >/root/upgrade.log 2>&1 || fail "$(tail -20 /root/upgrade.log)"
    /root/mend-corefile
    systemctl restart kubelet
}

# nudge LABEL: has the kubelet pass changed ConfigMaps on to these pods at once.
nudge() { system annotate pod --overwrite --selector "$1" "nudged=$RANDOM" >/dev/null; }
dns_pods_are() { [ "$(system get pods --selector k8s-app=kube-dns --output name | wc -l)" = "$1" ]; }

# use_image BASE TAG: as one would after pushing a new release.
use_image() { sed -i "s/newTag: .*/newTag: $2/" "config/kubernetes/$1/kustomization.yaml"; }
