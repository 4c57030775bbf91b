# needs: systemd
# The package's scripts, around a debug binary. `.ci/packaging` builds the real package.

install_package() { # BINARY VERSION
    rm -rf package
    install -D "$1" package/usr/bin/unloop
    install -D -t package/DEBIAN config/debian/scripts/*
    printf '%s\n' 'Package: unloop' "Version: $2" 'Architecture: all' 'Maintainer: unloop' 'Description: unloop' \
        >package/DEBIAN/control
    dpkg-deb -Znone --build package unloop.deb
    dpkg --install unloop.deb
} >/dev/null

property() { systemctl show --value --property "$1" unloop; }
runs_the_package() { [ "$(readlink "/proc/$(property MainPID)/exe")" = /usr/bin/unloop ]; }

upgrade_hands_over() { # VERSION
    local invocation; invocation=$(property InvocationID)
    costs 0 127.0.0.1 install_package unloop "$1"
    runs_the_package
    [ "$(property InvocationID)" = "$invocation" ]
}

main() {
    install_package unloop-previous 1
    unloop install systemd --take-over --upstream 10.1.0.2 >/dev/null
    step "upgrade from the previous release, by an ordinary restart"
    under_load 127.0.0.1 install_package unloop 2
    runs_the_package
    step "upgrade, under the previous release's unit"
    upgrade_hands_over 3
    step "upgrade, under the new unit"
    unloop install systemd >/dev/null
    upgrade_hands_over 4
    resolves node 192.0.2.2

    step removal
    prints 'first run' fails dpkg --remove unloop
    unloop uninstall systemd >/dev/null
    dpkg --remove unloop
    within 10 resolves node 192.0.2.1
}
