#!/bin/bash
# A Debian node with systemd as pid 1, and perhaps a kubeadm cluster, inside namespaces.
# Run as root. See README.md.
set -euo pipefail
HERE=$(dirname "$(realpath "$0")")
export WORK=${WORK:-${TMPDIR:-/var/tmp}/unloop-node}
BASE=${BASE:-$WORK/base}
BIN=${BIN:-/opt/unloop-node-tools/bin}
UNLOOP=${UNLOOP:-$HERE/../../target/debug/unloop}
CGROUP=${CGROUP:-unloop-node-$(cksum <<<"$WORK" | cut -d' ' -f1)}
ROOT=$WORK/root
. "$HERE/build.sh"

wait_for() { # SECONDS COMMAND...
    local end=$((SECONDS + $1)); shift
    until "$@" >/dev/null 2>&1; do ((SECONDS < end)) || { echo "timed out: $*" >&2; return 1; }; sleep 0.3; done
}

### the node's disk

# Copies in what changes while one works: the binary, the shipped configuration and the scenarios.
copy_in() {
    build_programs
    install -t "$ROOT/usr/local/bin" "$WORK"/programs/{gai-glibc,gai-musl,steady}
    install "$WORK/programs/unloop" "$ROOT/root/unloop"
    [ -z "${UNLOOP_PREVIOUS-}" ] || install -s "$UNLOOP_PREVIOUS" "$ROOT/root/unloop-previous"
    rm -rf "$ROOT/root/"{config,scenarios,lib}
    cp -r "$HERE/../../config" "$HERE/scenarios" "$HERE/lib" "$ROOT/root/"
}

provision() { # systemd | cluster
    build_base
    cp -a "$BASE" "$ROOT"
    cp -r "$HERE/files/." "$ROOT/"
    copy_in
    # debootstrap copied the host's resolver in. The node starts with systemd-resolved's stub.
    ln -sf ../run/systemd/resolve/stub-resolv.conf "$ROOT/etc/resolv.conf"
    rm -f "$ROOT/run/systemd/resolve/"*
    echo node1 >"$ROOT/etc/hostname"
    printf '127.0.0.1 localhost\n192.168.7.2 node1\n' >"$ROOT/etc/hosts"
    chroot "$ROOT" systemctl -q --root=/ enable systemd-networkd systemd-resolved
    if [ "$1" = cluster ]; then
        build_images
        install -t "$ROOT/usr/local/bin" "$BIN"/{kubelet,kubeadm,kubectl,etcd,helm}
        cp -rl "$WORK/images" "$ROOT/root/"
        chroot "$ROOT" systemctl -q --root=/ enable containerd etcd kubelet
    else
        chroot "$ROOT" systemctl -q --root=/ disable containerd
        rm -r "$ROOT"/usr/lib/systemd/system/kubelet.service* "$ROOT/etc/systemd/system/etcd.service"
    fi
    # Whatever would reach for the shared kernel, or for the internet.
    chroot "$ROOT" systemctl -q --root=/ mask systemd-{sysctl,modules-load,binfmt,random-seed,pstore,remount-fs,timesyncd}.service \
        systemd-journald-audit.socket proc-sys-fs-binfmt_misc.{auto,}mount sys-kernel-{config,debug,tracing}.mount \
        sys-fs-fuse-connections.mount dev-hugepages.mount modprobe@.service kmod-static-nodes.service \
        console-getty.service getty.target apt-daily{,-upgrade}.timer fstrim.timer e2scrub_all.timer e2scrub_reap.service
}

### namespaces

own_cgroups() { # A child of the caller's own cgroup, in each hierarchy.
    while IFS=: read -r _ name path; do
        name=${name#name=}; echo "/sys/fs/cgroup/${name:-unified}${path%/}/$CGROUP"
    done </proc/self/cgroup
}

# Prints the pid 1 of that namespace, which is the child of the `unshare` that we started.
pid_of() {
    local parent child
    parent=$(cat "$WORK/$1.pid" 2>/dev/null) && grep -qsa "_$1" "/proc/$parent/cmdline" &&
        child=$(pgrep -P "$parent") && echo "$child"
}
in_node() { local pid; pid=$(pid_of node); nsenter -t "$pid" -a -r -w env -i HOME=/root KUBECONFIG=/etc/kubernetes/admin.conf PATH=/usr/local/bin:/usr/sbin:/usr/bin "$@"; }
in_lan() { local pid; pid=$(pid_of lan); nsenter -t "$pid" -n -p -m "$@"; }

_lan() { # Everything beyond the node's cable. Each resolver gives its own answer for *.example.
    ip link set lo up
    local address answer
    for resolver in 192.168.7.1=1 10.1.0.2=2 10.1.0.3=3 10.96.0.10=10; do
        address=${resolver%=*} answer=192.0.2.${resolver#*=}
        ip address add "$address/32" dev lo
        cat >"$WORK/lan-$address.conf" <<END
. {
    bind $address
    template IN A example {
        answer "{{ .Name }} 30 IN A $answer"
    }
    template ANY ANY example {
        authority "example. 30 IN SOA ns. root. 1 60 60 60 30"
    }
    template ANY ANY . {
        rcode NXDOMAIN
        authority ". 30 IN SOA ns. root. 1 60 60 60 30"
    }
}
END
        "$BIN/coredns" -conf "$WORK/lan-$address.conf" &
    done
    wait
}

_cgroups() {
    for dir in $(cat "$WORK/cgroups"); do
        mkdir -p "$dir"
        if [ -f "$dir/cpuset.mems" ] && [[ $dir != */unified/* ]]; then
            for file in cpuset.cpus cpuset.mems; do cat "$dir/../$file" >"$dir/$file"; done
        fi
        echo $$ >"$dir/cgroup.procs"
    done
    exec unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --propagation private "$0" _node
}

_node() { # Becomes the node's pid 1.
    mount --bind "$ROOT" "$ROOT"; cd "$ROOT"
    mount -t tmpfs -o mode=755 tmpfs run
    touch run/lan; mount --bind "/proc/$LAN_PID/ns/net" run/lan
    mount -t tmpfs -o mode=755 tmpfs dev
    for device in null zero full random urandom tty; do cp -a /dev/$device dev/; done
    mkdir dev/pts dev/shm; mount -t devpts -o newinstance,ptmxmode=0666,mode=620,gid=5 devpts dev/pts
    ln -s pts/ptmx dev/ptmx; ln -s null dev/kmsg; touch dev/console

    # The kernel is shared: only this network namespace's sysctls stay writable.
    mount -t proc proc proc
    mount --bind proc/sys/net proc/sys/net
    mount --rbind proc/sys proc/sys; mount -o remount,bind,ro proc/sys
    mount --bind proc/sysrq-trigger proc/sysrq-trigger 2>/dev/null && mount -o remount,bind,ro proc/sysrq-trigger
    mkdir run/fake
    fake() { cat >"run/fake/${1//\//_}"; mount --bind "run/fake/${1//\//_}" "proc/$1"; }
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        [ ! -e "proc/sys/${setting%=*}" ] || echo "${setting#*=}" | fake "sys/${setting%=*}"
    done
    fake sys/kernel/random/boot_id </proc/sys/kernel/random/uuid
    awk '$2 != 0' /proc/cgroups | fake cgroups # or systemd would mount the unused controllers

    mount -t sysfs -o ro sysfs sys
    mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
    for name in $(cut -d: -f2 /proc/self/cgroup); do
        mkdir "sys/fs/cgroup/${name#name=}"
        mount -t cgroup -o "${name/name=/none,name=}" cgroup "sys/fs/cgroup/${name#name=}"
    done
    mkdir sys/fs/cgroup/unified; mount -t cgroup2 cgroup2 sys/fs/cgroup/unified
    mount -o remount,ro sys/fs/cgroup

    until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
    echo 1 >proc/sys/net/ipv4/ip_forward
    echo 1 >proc/sys/net/bridge/bridge-nf-call-iptables
    mkdir -p .old; pivot_root . .old; hash -r; umount -l /.old; cd /
    mount --make-rshared /
    exec env -i container=unloop-node /usr/bin/setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog,-wake_alarm /lib/systemd/systemd
}

start() {
    pid_of lan >/dev/null || {
        setsid unshare --net --pid --mount-proc --fork --kill-child "$0" _lan &>"$WORK/lan.log" </dev/null &
        echo $! >"$WORK/lan.pid"; wait_for 5 pid_of lan
    }
    [ -s "$WORK/cgroups" ] || own_cgroups >"$WORK/cgroups"
    LAN_PID=$(pid_of lan) setsid "$0" _cgroups &>"$WORK/node.log" </dev/null &
    echo $! >"$WORK/node.pid"; wait_for 5 pid_of node
    nsenter -t "$(pid_of lan)" -n sh -ec "ip link add lan0 type veth peer name eth0 netns $(pid_of node)
        ip address add 192.168.7.1/24 dev lan0; ip link set lan0 up"
    wait_for 10 grep -qx systemd "/proc/$(pid_of node)/comm"
    wait_for 60 in_node systemctl is-active multi-user.target
    wait_for 20 in_node grep -q ^nameserver /run/systemd/resolve/resolv.conf
}

stop() { # Shuts the node down, and removes its cgroups.
    local pid
    if pid=$(pid_of node); then
        kill -RTMIN+4 "$pid"
        # Units stop within a second or two. Pods that ignore TERM would hold systemd for 90 s more.
        wait_for 5 test ! -e "/proc/$pid" 2>/dev/null || { kill -KILL "$pid"; wait_for 20 test ! -e "/proc/$pid"; }
    fi
    ! pid_of lan >/dev/null || in_lan ip link delete lan0 2>/dev/null || true
    for dir in $(cat "$WORK/cgroups" 2>/dev/null); do
        [ ! -d "$dir" ] || wait_for 10 find "$dir" -depth -type d -delete
    done
    rm -f "$WORK/cgroups" "$WORK/node.pid"
}

up() { # systemd | cluster
    [[ ${1-} =~ ^(systemd|cluster)$ ]] || usage
    [ ! -e "$ROOT" ] || { echo "$ROOT exists: run '$0 down' first" >&2; exit 1; }
    mkdir -p "$WORK"
    provision "$1"; start
    [ "$1" = systemd ] || in_node /root/init-cluster
    echo "the node is up after $SECONDS s"
}

# Runs a scenario's function in the node, and then each that `reboot_then` names, after a reboot.
play() { # SCENARIO [FUNCTION]
    local part=${2:-main}
    while rm -f "$ROOT/root/after-reboot"; do
        in_node timeout 1800 bash /root/lib/play.sh "$1" "$part" </dev/null
        [ -e "$ROOT/root/after-reboot" ] || break
        part=$(cat "$ROOT/root/after-reboot")
        stop; start
    done
}

down() {
    stop
    local pid; ! pid=$(pid_of lan) || kill -KILL "$pid"
    rm -rf --one-file-system "$ROOT" "$WORK/lan.pid"
}

usage() {
    echo "usage: $0 up systemd|cluster | play SCENARIO [FUNCTION] | exec COMMAND... | copy-in | reboot | down" >&2
    exit 2
}

case ${1:-} in
up | play | down | _lan | _cgroups | _node) "$@" ;;
copy-in) copy_in ;;
reboot) stop; start ;;
exec) shift; in_node "$@" ;;
*) usage ;;
esac
