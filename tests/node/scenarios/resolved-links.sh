# needs: systemd
# A take-over keeps the routing of systemd-resolved's links, also for a VPN that comes up later.

. lib/networks.sh

vpn_up() { # NAME NUMBER DOMAIN. Its resolver gives 192.0.2.NUMBER.
    attach "$1" "10.$2.0.2/24" "10.$2.0.1/24"
    serve_in "/run/netns/$1" "$1-dns" <<<". {
        $(answers example "192.0.2.$2")
    }"
    resolvectl dns "$1" "10.$2.0.1"
    resolvectl domain "$1" "$3"
}
first_upstream() { unloop status --json | jq -er '[.upstreams[] | select(.zone == ".")][0] | .address + " " + .source'; }
resolves_under() { resolves node "$2" "n$RANDOM$RANDOM.$1"; }

main() {
    vpn_up tun0 80 '~corp.example'
    step "a VPN that is up already"
    ./unloop install systemd --take-over >/dev/null
    omits trust-ad cat /etc/resolv.conf
    resolves_under corp.example 192.0.2.80
    resolves node 192.0.2.1

    step "one that comes later, with a search domain, and under an override"
    unloop override set 10.1.0.2
    vpn_up tun1 81 lab.example
    within 10 resolves_under lab.example 192.0.2.81
    resolves_under corp.example 192.0.2.80
    resolves node 192.0.2.2
    prints 192.0.2.2 resolvectl query -4 direct.example

    step "a VPN that goes down gives its names back"
    ip link delete tun1
    within 10 resolves_under lab.example 192.0.2.2

    step "a full tunnel gets every name"
    unloop override unset
    resolvectl domain tun0 '~.'
    within 10 prints '^10.80.0.1:53 /run/unloop-resolved/' first_upstream
    resolves node 192.0.2.80
    resolvectl revert tun0
    within 10 resolves node 192.0.2.1
    within 10 omits 'looping|10.80.0.1' unloop status
    reboot_then after_reboot
}

after_reboot() {
    unloop override set 10.1.0.2
    vpn_up tun0 80 '~corp.example'
    within 10 resolves_under corp.example 192.0.2.80
    resolves node 192.0.2.2
    step "upgrade and uninstall"
    new_release
    ./unloop install systemd >/dev/null
    cmp "/proc/$(systemctl show --value --property MainPID unloop-resolved)/exe" unloop
    resolves_under corp.example 192.0.2.80
    unloop uninstall systemd >/dev/null
    fails systemctl -q is-active unloop-resolved
    within 10 resolves node 192.0.2.1
    resolves_under corp.example 192.0.2.80
}
