# shellcheck shell=bash
# Causing a fault, and running the fix that `doctor` prints for it.

# Where the Debian package puts it, so that a printed `sudo unloop` works before any install.
install unloop /usr/bin/unloop
# The editor that a fix opens. It runs the sed script in $EDIT, which stands for the fix's comment.
printf '#!/bin/sh\nsed -i -E "$EDIT" "$1"\n' >/usr/local/bin/scripted-editor
chmod +x /usr/local/bin/scripted-editor
export EDITOR=/usr/local/bin/scripted-editor

report() { unloop doctor --json ${NAME:+--name "$NAME"} ${PARENT_CIDR:+--parent-cidr "$PARENT_CIDR"} >/run/report.json; }
findings() { jq -r '.findings[] | "\(.severity)[\(.id)] \(.message)\n    fix: \(.fix)"' /run/report.json; }

# finds SEVERITY ID [PATTERN]: and the exit code agrees with the findings.
finds() {
    local code=0
    report || code=$?
    findings
    jq -e --argjson code $code 'any(.findings[]; .severity == "error") == ($code == 1)' /run/report.json || return
    jq -er --arg severity "$1" --arg id "$2" --arg pattern "${3-}" \
        'first(.findings[] | select(.severity == $severity and .id == $id and (.message | test($pattern)))).fix' \
        /run/report.json >/run/fix
}

# cure SEVERITY ID [PATTERN]: waits for the finding, and runs its fix. NAMESERVER defaults to 10.1.0.2.
cure() {
    within 90 finds "$@"
    findings | cut -c-260
    fails grep -E 'sudoedit /run/|(set|--upstream) [^&]*169\.254\.53\.53' <(jq -r '.findings[].fix' /run/report.json)
    bash -e -o pipefail -c "$(sed "s/NAMESERVER/${NAMESERVER:-10.1.0.2}/g" /run/fix)" >/run/fix.out 2>&1 || { cat /run/fix.out; false; }
}

# No error and no warning, from checks that did reach the pods' networks.
is_clean() {
    report; local code=$?
    findings; jq .skipped /run/report.json
    [ $code = 0 ] && jq -e 'all(.findings[]; .severity == "info") and
        all(.skipped[]; .id | IN("unreachable-from-pods", "cluster-dns-fails") | not)' /run/report.json
}

# healthy ADDRESS: pods get it for outside names, and `doctor` is clean.
healthy() { pods_resolve "$1"; within 60 is_clean; }
lookup_fails() { within 60 fails kubectl exec client -- gai-musl "${1:-n$RANDOM.example}"; }

fresh_dns_pods() { system delete pods -l k8s-app=kube-dns >/dev/null; }
set_kubelet() { sed -i -E "$1" /var/lib/kubelet/config.yaml; systemctl restart kubelet; }
set_corefile() {
    system get configmap coredns -o json | jq ".data.Corefile |= ($1)" | kubectl replace -f - >/dev/null
}

# remove_unloop TARGET [UNIT]: back to a node that never had it.
remove_unloop() {
    set_lease 192.168.7.1
    unloop uninstall "$1" >/dev/null
    fails unloop uninstall "$1" --now
    systemctl restart "${2:-kubelet}"
    fresh_dns_pods
    within 30 unloop uninstall "$1" --now
    rm -rf /var/lib/unloop /var/lib/private/unloop
    hash -r
}

# lan_resolver ADDRESS DIRECTIVES: one more server on the LAN.
lan_resolver() {
    lan ip address replace "$1/32" dev lo
    printf '.:53 {\nbind %s\n%s\n}\n' "$1" "$2" >"/run/lan-$1.conf"
    systemd-run --quiet --unit "lan-$1" nsenter --net=/run/lan /root/unloop serve --conf "/run/lan-$1.conf" --state-dir "/run/lan-$1"
    within 10 dig +tries=1 +time=1 "@$1" localhost
}
