# shellcheck shell=bash
# What the chart and the image in NodeLocal DNSCache's manifest share.
# A scenario sets `cache`, the name of the DaemonSet, and `cache_pods`, a label of its pods.

POD_RATE=200

cache_pods_are() { [ "$(system get pods --selector "$cache_pods" --output name | wc -l)" = "$1" ]; }
cache_rolled_out() { rolled_out "daemonset/$cache"; within 60 cache_pods_are 1; }
chart() { helm upgrade --install unloop config/helm/unloop -n kube-system --wait "$@" >/dev/null; cache_rolled_out; }
cache_pid() { pgrep -f '^/usr/local/bin/unloop -localip'; }

# A pod's query to the cluster DNS address ends up in unloop's cache.
is_intercepted() {
    local name=n$RANDOM$RANDOM.example
    kubectl exec client -- gai-musl "$name." && prints "$name" ./unloop cache list "$name"
}

# The second time, the kubelet waits before it starts the container again.
kill_twice() {
    for _ in 1 2; do
        within 90 is_intercepted
        kill -KILL "$(cache_pid)"
        sleep 1
    done
    within 90 is_intercepted
}

# Sets `gap` (ms), which only chart-figures judges, as it means nothing on a busy machine.
survives_two_kills() {
    step "kill -9, twice"
    QUERIES_FROM=client under_load 10.96.0.10 kill_twice
    gap=$(grep -oP 'gap=\K[0-9]+' /run/steady.out)
    # A node that is stranded loses all of them for the kubelet's back-off, which is 10 s.
    ((lost <= 5 * POD_RATE)) || fail "lost $lost queries"
}

node_is_as_before() {
    within 60 cache_pods_are 0
    fails ip link show nodelocaldns
    omits '10\.96\.0\.10|169\.254\.20\.10' ip address
    fails cache_pid
}

# edit_coredns JQ_FILTER: changes CoreDNS's Corefile, and waits until only pods with it are left.
edit_coredns() {
    system get configmap coredns -o json | jq ".data.Corefile |= ($1)" | kubectl replace -f - >/dev/null
    new_dns_pods
    within 60 dns_pods_are 2
}
