# needs: cluster
# The figures of docs/node-cache.md. They need an idle machine, and a release build in UNLOOP.
. lib/node_cache.sh
cache=unloop cache_pods=app.kubernetes.io/name=unloop

lookups=10000
tracked() { conntrack -L -p udp --dport 53 2>/dev/null | wc -l; }

# row LABEL SERVER: sets `entries`, and adds a row to the table.
row() {
    local name=web.default.svc.cluster.local median tail failed
    kubectl exec client -- latency "$2" 100 $name >/dev/null
    conntrack -D -p udp --dport 53 &>/dev/null || true
    read -r median tail failed < <(kubectl exec client -- latency "$2" $lookups $name)
    entries=$(tracked)
    ((failed == 0)) || fail "$failed lookups at $2 failed"
    table+="| $1 | $median µs | $tail µs | $entries |"$'\n'
}

main() {
    local table=$'| From a pod | p50 | p99 | Conntrack entries |\n|---|---:|---:|---:|\n' entries through_proxy
    row "CoreDNS, through kube-proxy" 10.96.0.10
    through_proxy=$entries
    chart
    is_intercepted
    row unloop 10.96.0.10
    ((entries * 10 < through_proxy)) || fail "$entries conntrack entries, against $through_proxy"

    measure_events
    printf '\n%s\n%s\n' "$table" "$events"
    measure_override
    ((gap <= 100)) || fail "no answer for $gap ms after a kill (at most 100)"
}

# From the start of the command, to the first answer from the new upstream.
measure_override() {
    local start=${EPOCHREALTIME/./}
    ./unloop override set --cluster --no-check 10.1.0.2 >/dev/null
    for _ in {1..200}; do
        if [ "$(dig +short @10.96.0.10 "n$RANDOM$RANDOM.example")" = 192.0.2.2 ]; then
            echo "An override is in force $(((${EPOCHREALTIME/./} - start) / 1000)) ms after the command starts."
            return
        fi
    done
    fail "the override never came into force"
}

measure_events() {
    events=$'| At 200 queries a second | Lost | Longest gap |\n|---|---:|---:|\n'
    loses_nothing 10.96.0.10 chart --set image.tag=next
    events+="| A rollout | $lost | $(grep -oP 'gap=\K[0-9]+' /run/steady.out) ms |"$'\n'
    survives_two_kills
    events+="| \`kill -9\`, twice in a row | $lost | $gap ms |"$'\n'
}
