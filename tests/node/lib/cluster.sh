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
