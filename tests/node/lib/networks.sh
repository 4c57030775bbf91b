# shellcheck shell=bash
# More networks and resolvers, for scenarios that need no cluster.

# attach NAME NODE_ADDRESS PEER_ADDRESS: a link called NAME, to a new network namespace of that name.
attach() {
    local flags=(); [[ $2 != *:* ]] || flags=(nodad)
    ip netns add "$1"
    ip link add "$1" type veth peer name eth0 netns "$1"
    ip address add "$2" dev "$1" "${flags[@]}"; ip link set "$1" up
    beyond "$1" ip address add "$3" dev eth0 "${flags[@]}"
    beyond "$1" ip link set eth0 up; beyond "$1" ip link set lo up
    beyond "$1" ip route add default via "${2%/*}"
}

# beyond NAME COMMAND...: runs it in that namespace.
beyond() { nsenter --net="/run/netns/$1" "${@:2}"; }

# serve_in NAMESPACE_FILE NAME: runs the Corefile on standard input there, as the unit NAME.
serve_in() {
    cat >"/root/$2.Corefile"
    cp -n /root/unloop /root/test-resolver
    systemd-run -q --unit "$2" -p Type=notify -p "NetworkNamespacePath=$1" \
        /root/test-resolver serve --conf "/root/$2.Corefile" --state-dir "/run/$2" --workers 1
}

# answers ZONE ADDRESS: directives that give ADDRESS for every name in ZONE, and deny all others.
answers() {
    printf 'template IN A %s {\nanswer "{{ .Name }} 30 IN A %s"\n}\n' "$1" "$2"
    printf 'template ANY ANY %s {\n}\ntemplate ANY ANY . {\nrcode NXDOMAIN\n}\n' "$1"
}

# container_resolves NAMESPACE RESOLV_CONF ADDRESS: as `resolves`, in a container with that file.
container_resolves() {
    local libc
    # Before any query is sent there.
    omits 8.8.8.8 cat "$2" || return
    for libc in glibc musl; do
        prints ": $3 " beyond "$1" unshare --mount sh -ec \
            "mount --bind $2 /etc/resolv.conf; gai-$libc n$RANDOM$RANDOM.example" || return
    done
}

# add_k3s UNIT: a stand-in that only chooses CoreDNS's resolv.conf as k3s does, and copies it to
# /run/coredns-resolv.conf.
add_k3s() {
    cat >/usr/local/bin/k3s <<'END'
#!/bin/sh
file=$(cat /etc/rancher/k3s/config.yaml /etc/rancher/k3s/config.yaml.d/*.yaml 2>/dev/null | sed -n 's/^resolv-conf: *//p' | tail -1)
file=${file:-$K3S_RESOLV_CONF}
for usual in /etc/resolv.conf /run/systemd/resolve/resolv.conf; do
    grep -qE '^nameserver (127\.|169\.254\.)' $usual || file=${file:-$usual}
done
if [ -n "$file" ]; then cat "$file"; else echo nameserver 8.8.8.8; fi >/run/coredns-resolv.conf
END
    chmod +x /usr/local/bin/k3s
    local role=server; [ "$1" = k3s ] || role=agent
    printf '[Service]\nType=oneshot\nExecStart=/usr/local/bin/k3s %s\n' $role >"/etc/systemd/system/$1.service"
    systemctl daemon-reload
    systemctl start "$1"
}

# What k3s's uninstall script removes.
remove_k3s() { rm -rf "/etc/systemd/system/$1.service" /etc/rancher/k3s /usr/local/bin/k3s; systemctl daemon-reload; }
