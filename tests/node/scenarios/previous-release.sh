# needs: systemd
# An upgrade from the previous release, whose daemon cannot hand over and whose unit holds no sockets.

main() {
    ./unloop-previous install systemd --take-over --upstream 10.1.0.2 >/dev/null
    unloop override set 10.1.0.3
    within 5 resolves node 192.0.2.3

    step "upgrade, by an ordinary restart"
    under_load 127.0.0.1 ./unloop install systemd
    ((timeouts <= 3))
    cmp "/proc/$(systemctl show --value --property MainPID unloop)/exe" unloop
    resolves node 192.0.2.3
    step "the next upgrade and restart lose nothing"
    new_release
    costs 0 127.0.0.1 ./unloop install systemd
    costs 0 127.0.0.1 systemctl restart unloop

    step uninstall
    unloop uninstall systemd
    within 10 resolves node 192.0.2.1
    [ -L /etc/resolv.conf ]
}
