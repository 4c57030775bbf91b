#!/bin/sh
# A mock of systemctl: runs unloop.service's commands, unprivileged as the unit asks.
unit=/etc/systemd/system/unloop.service
echo "$*" >>/run/systemctl.log

# After a hand-over, the main process is the successor.
/usr/local/bin/unloop status --json 2>/dev/null | sed -n 's/.*"pid": *\([0-9]*\).*/\1/p' >/run/status.pid
[ ! -s /run/status.pid ] || cp /run/status.pid /run/unloop.pid

is_running() {
    [ -s /run/unloop.pid ] && [ -e "/proc/$(cat /run/unloop.pid)/exe" ]
}

start() {
    is_running && return
    sed -n 's/^ExecStartPre=+//p' $unit | sh -e || exit 1
    install -d -m 700 /var/lib/private
    install -d -o 61234 -g 61234 /var/lib/private/unloop
    ln -sfn private/unloop /var/lib/unloop
    # systemd gives the service a view of /var/lib/private that holds only its own directory.
    chmod 755 /var/lib/private
    : >/run/unloop.log
    # shellcheck disable=SC2046
    env -i $(sed -n 's/^Environment=//p' $unit) "$(command -v setpriv)" --reuid 61234 --regid 61234 \
        --clear-groups --no-new-privs --inh-caps +net_bind_service --ambient-caps +net_bind_service \
        $(sed -n 's/^ExecStart=//p' $unit) >>/run/unloop.log 2>&1 &
    echo $! >/run/unloop.pid
    until grep -q '^unloop-' /run/unloop.log; do
        is_running || { cat /run/unloop.log >&2 && exit 1; }
        sleep 0.05
    done
}

stop() {
    is_running && kill "$(cat /run/unloop.pid)"
    while is_running; do sleep 0.05; done
    rm -f /run/unloop.pid
}

case $* in
"start unloop") start ;;
"stop unloop") stop ;;
"restart unloop") stop && start ;;
"show --property=MainPID --value unloop") cat /run/unloop.pid 2>/dev/null || echo 0 ;;
esac
