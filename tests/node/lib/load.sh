# shellcheck shell=bash
# Counting what an event costs clients.

# under_load SERVER COMMAND...: runs it amid 200 queries a second, none of which a cache has.
# Sets `lost`, `timeouts` and `slowest` (ms). QUERIES_FROM names a pod, in place of the node,
# which sends 20 a second, or POD_RATE: a small machine has little to spare beside a cluster.
under_load() {
    local server=$1 run=() rate=200 report steady port; shift
    [ -z "${QUERIES_FROM-}" ] || run=(kubectl exec "$QUERIES_FROM" --) rate=${POD_RATE:-20}
    # Ports that no earlier run has used, so that none meets a stale conntrack entry.
    port=$(cat /run/next-port 2>/dev/null || echo 2000)
    "${run[@]}" steady "$server" $rate 150 '*.example' "$port" >/run/steady.out 2>&1 &
    steady=$!
    within 20 "${run[@]}" pidof steady
    sleep 1
    "$@"
    sleep 2
    "${run[@]}" sh -c 'kill $(pidof steady)'
    wait $steady || true
    report=$(cat /run/steady.out); echo "$report"
    [[ $report =~ sent=([0-9]+)\ lost=([0-9]+).*timeout=([0-9]+).*worst=([0-9]+) ]]
    echo $((2000 + (port - 2000 + BASH_REMATCH[1]) % 33000)) >/run/next-port
    lost=${BASH_REMATCH[2]} timeouts=${BASH_REMATCH[3]} slowest=${BASH_REMATCH[4]}
}

# costs MOST_LOST SERVER COMMAND...: and no answer takes over 300 ms, or 3 s on an overloaded machine.
costs() {
    local most=$1 limit=300; shift
    under_load "$@"
    (($(cut -d. -f1 /proc/loadavg) < $(nproc))) || limit=3000
    ((lost <= most && slowest <= limit)) || fail "lost $lost (at most $most), waited $slowest ms (at most $limit)"
}

# loses_nothing SERVER COMMAND...: from a pod, whose waits tell more of the machine than of unloop.
loses_nothing() {
    QUERIES_FROM=client under_load "$@"
    ((lost == 0)) || fail "lost $lost"
}
