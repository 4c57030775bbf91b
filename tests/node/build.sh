# shellcheck shell=bash
# What a node is made from: a Debian tree, the test programs and the images. Part of node.sh.

PACKAGES=systemd,systemd-sysv,systemd-resolved,dbus,containerd,runc,containernetworking-plugins,iptables,conntrack,iproute2,procps,kmod,ethtool,busybox-static,bind9-dnsutils,dnsmasq-base,curl,ca-certificates,libcap2-bin,tcpdump,jq,sudo

add_program() { # DIR SOURCE DESTINATION: the program and the libraries that it needs
    install -D "$2" "$1/$3"
    for lib in /lib64/ld-linux-x86-64.so.2 $(ldd "$2" 2>/dev/null | grep -o '=> /[^ ]*' | cut -c4-); do
        install -D "$lib" "$1/$lib"
    done
}

pack() { # DIR CONFIG TAG...: an archive as `docker save` writes, file capabilities included
    local dir=$1 config=$2; shift 2
    mkdir "$dir.out"
    tar --xattrs --xattrs-include=security.capability --numeric-owner -C "$dir" -cf "$dir.out/layer.tar" .
    printf '{"architecture":"amd64","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
        "$config" "$(sha256sum <"$dir.out/layer.tar" | cut -c-64)" >"$dir.out/config.json"
    printf '[{"Config":"config.json","Layers":["layer.tar"],"RepoTags":[%s]}]' \
        "$(printf '"%s",' "$@" | sed 's/,$//')" >"$dir.out/manifest.json"
    tar -C "$dir.out" -cf "$WORK/images/$(basename "$dir").tar" config.json layer.tar manifest.json
}

build_base() {
    [ ! -e "$BASE/.complete" ] || return 0
    unshare -m --propagation private \
        debootstrap --variant=minbase --include=$PACKAGES bookworm "$BASE" >"$WORK/debootstrap.log"
    touch "$BASE/.complete"
}

build_programs() (
    mkdir -p "$WORK/programs"; cd "$WORK/programs"
    [ -d musl ] || { apt-get -qq download musl-dev 2>/dev/null; dpkg -x musl-dev_*.deb musl; }
    local musl=musl/usr/lib/x86_64-linux-musl sources=$HERE/programs
    gcc -O2 -static -nostdinc -nostdlib -isystem musl/usr/include/x86_64-linux-musl -o gai-musl \
        $musl/crt1.o "$sources/gai.c" $musl/libc.a
    gcc -O2 -o gai-glibc "$sources/gai.c"
    gcc -O2 -o steady "$sources/steady.c"
    gcc -O2 -o latency "$sources/latency.c"
    install -s "$UNLOOP" unloop
)

build_images() (
    rm -rf "$WORK/stage"; mkdir -p "$WORK/stage" "$WORK/images"; cd "$WORK/stage"
    [ -e "$WORK/images/proxy.tar" ] || build_kubernetes_images

    # As the Dockerfile's last stage, but with the libraries of a dynamic binary. The second tag is for upgrades.
    add_program unloop "$WORK/programs/unloop" usr/local/bin/unloop
    setcap cap_net_bind_service,cap_net_admin,cap_bpf=+p unloop/usr/local/bin/unloop
    install -d -m 1777 unloop/tmp
    install -D -m 644 -t unloop/etc/ssl/certs "$BASE/etc/ssl/certs/ca-certificates.crt"
    install -d -o 65532 -g 65532 unloop/var/lib/unloop
    pack unloop '{"Entrypoint":["/usr/local/bin/unloop"],"Cmd":["serve"],"User":"65532:65532","Env":["PATH=/usr/local/bin","UNLOOP_STATE_DIR=/var/lib/unloop"]}' \
        "docker.io/library/unloop:$("$UNLOOP" --version | grep -om1 '[0-9][0-9.]*')" docker.io/library/unloop:next

    for program in gai-glibc gai-musl latency steady; do add_program client "$WORK/programs/$program" bin/$program; done
    install "$BASE/bin/busybox" client/bin/
    for applet in sh cat kill pidof sleep nslookup wget httpd; do ln -s busybox client/bin/$applet; done
    pack client '{"Cmd":["sleep","1000000"],"Env":["PATH=/bin"]}' docker.io/library/client:1
    rm -rf "$WORK/stage"
)

build_kubernetes_images() {
    mkdir pause; gcc -static -o pause/pause "$HERE/programs/pause.c"
    pack pause '{"Entrypoint":["/pause"],"User":"65535"}' registry.k8s.io/pause:3.10.1

    for part in apiserver controller-manager scheduler; do add_program kube "$BIN/kube-$part" usr/local/bin/kube-$part; done
    pack kube '{"Env":["PATH=/usr/local/bin"]}' registry.k8s.io/kube-{apiserver,controller-manager,scheduler}:v1.34.3

    install -D "$BIN/coredns" coredns/coredns
    pack coredns '{"Entrypoint":["/coredns"]}' registry.k8s.io/coredns/coredns:v1.8.4

    # kube-proxy needs iptables and conntrack: give it the node's own.
    mkdir -p proxy/usr/{sbin,local/bin,lib/x86_64-linux-gnu}; ln -s usr/lib proxy/lib
    add_program proxy "$BIN/kube-proxy" usr/local/bin/kube-proxy
    cp -a "$BASE/usr/lib/x86_64-linux-gnu/"{xtables,lib{c,m,dl,xtables,nftnl,mnl,nfnetlink,netfilter_conntrack}.so*} proxy/usr/lib/x86_64-linux-gnu/
    cp "$BASE/usr/sbin/xtables-nft-multi" proxy/usr/sbin/
    for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi proxy/usr/sbin/$name; done
    pack proxy '{"Env":["PATH=/usr/local/bin:/usr/sbin"]}' registry.k8s.io/kube-proxy:v1.34.3
}
