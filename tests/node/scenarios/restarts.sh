# needs: systemd
# Upgrades, restarts and crashes under systemd leave no gap in DNS.

address=169.254.53.53
# The most queries that a crash may lose: those of 50 ms.
in_flight=10
property() { systemctl show --value --property "$1" unloop; }
daemon_pid() { unloop status --json | jq .pid; }
is_only_daemon() { [ "$(pgrep -f 'unloop serve')" = "$(property MainPID)" ] && [ "$(daemon_pid)" = "$(property MainPID)" ]; }
crash() { kill -KILL "$(property MainPID)"; }
is_refused() { { dig +tries=1 +time=1 "$@" @$address a.example || true; } | grep 'connection refused'; }

hands_over() { # COMMAND...
    local pid invocation
    pid=$(property MainPID) invocation=$(property InvocationID)
    costs 0 $address "$@"
    within 15 is_only_daemon
    [ "$(property MainPID)" != "$pid" ]
    [ "$(property InvocationID)" = "$invocation" ]
}

main() {
    # A short watchdog, so that the scenario need not wait long to see it fed.
    mkdir /etc/systemd/system/unloop.service.d
    printf '[Service]\nWatchdogSec=6\n' >/etc/systemd/system/unloop.service.d/test.conf
    ./unloop install systemd --take-over --listen $address --upstream 10.1.0.2 >/dev/null

    step "no event"
    costs 0 $address true
    step "upgrade by install"
    new_release
    hands_over ./unloop install systemd
    cmp "/proc/$(property MainPID)/exe" unloop
    step "the successor feeds the watchdog"
    sleep 8
    [ "$(property NRestarts)" = 0 ]
    step "systemctl restart, after a hand-over"
    costs 0 $address systemctl restart unloop
    omits 'Killing process|not our child|left-over|Failed' journalctl --unit unloop
    step "systemctl restart"
    costs 0 $address systemctl restart unloop
    step "systemctl reload"
    sed -i 's/10.1.0.2/10.1.0.3/' /etc/unloop/Corefile
    costs 0 $address systemctl reload unloop
    resolves node 192.0.2.3
    step "kill -9"
    costs $in_flight $address crash
    step "USR2"
    hands_over kill -USR2 "$(property MainPID)"
    step "kill -9, after a hand-over"
    costs $in_flight $address crash
    within 5 is_only_daemon
    step "upgrade that changes the unit"
    echo '# As an earlier release wrote it.' >>/etc/systemd/system/unloop.service
    costs 0 $address ./unloop install systemd

    cannot_start
    stops
    reboot_then after_reboot
}

cannot_start() {
    step "a new binary that cannot start leaves the old one serving"
    local pid; pid=$(property MainPID)
    install /bin/false /usr/local/bin/unloop
    costs 0 $address fails ./unloop restart
    [ "$(property MainPID)" = "$pid" ]

    step "a daemon that cannot start: clients are refused"
    crash
    within 5 is_refused +notcp
    within 5 is_refused +tcp
    under_load $address sleep 2
    ((lost > 0 && timeouts == 0))
    step "and it recovers when the fault is mended"
    install unloop /usr/local/bin/unloop
    within 10 resolves node 192.0.2.3
    costs 0 $address systemctl restart unloop
}

stops() {
    step "systemctl stop closes the port"
    systemctl stop unloop
    omits "$address:53" ss -lntu
    is_refused +notcp
    [ "$(property Result)" = success ]
    systemctl start unloop
}

after_reboot() {
    resolves node 192.0.2.3
    step "systemctl restart, after a reboot"
    costs 0 $address systemctl restart unloop
}
