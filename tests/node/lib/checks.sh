# shellcheck shell=bash
# What scenarios on any node use.

step() { echo "-- $(date +%T) $*"; }
fail() { echo "$*" >&2; return 1; }

# reboot_then FUNCTION: ends this part of the scenario. FUNCTION runs once the node has booted.
reboot_then() { step reboot; echo "$1" >/root/after-reboot; exit; }

# lan COMMAND...: runs it in the network beyond the node's cable.
lan() { nsenter --net=/run/lan "$@"; }

# set_lease ADDRESS...: changes the resolvers that the network gives the node.
set_lease() {
    sed -i "s/^DNS=.*/DNS=$*/" /etc/systemd/network/eth0.network
    networkctl reload
    within 10 grep -qxF "nameserver $1" /run/systemd/resolve/resolv.conf
}

# within SECONDS COMMAND...: tries until it succeeds. `set -e` does not reach into COMMAND.
within() {
    local end=$((SECONDS + $1)) output; shift
    until output=$("$@" 2>&1); do
        ((SECONDS < end)) || { fail "timed out: $*"$'\n'"$output"; return; }
        sleep 0.5
    done
}

# fails COMMAND...: unlike `!`, this stops the scenario.
fails() { ! "$@" || fail "should have failed: $*"; }

# prints PATTERN COMMAND...: it succeeds, and a line of its output matches. `omits`: none does.
prints() {
    local pattern=$1 output; shift
    output=$("$@" 2>&1) && grep -qE -- "$pattern" <<<"$output" || fail "wanted /$pattern/ from: $*"$'\n'"$output"
}
omits() {
    local pattern=$1 output; shift
    output=$("$@" 2>&1) && ! grep -qE -- "$pattern" <<<"$output" || fail "wanted no /$pattern/ from: $*"$'\n'"$output"
}

# resolves PLACE ADDRESS [NAME]: glibc and musl both get ADDRESS. PLACE is `node` or a pod.
# The default name is new each time, so that no cache has it, and its answer names the upstream.
resolves() {
    local run=() libc
    [ "$1" = node ] || run=(kubectl exec "$1" --)
    for libc in glibc musl; do
        prints ": ${2//./\\.} " "${run[@]}" gai-$libc "${3:-n$RANDOM$RANDOM.example}" || return
    done
}

# new_release: makes ./unloop differ from the installed copy, as a later release would.
new_release() { echo >>/root/unloop; }
