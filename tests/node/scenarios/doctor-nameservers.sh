# needs: cluster
# Faults in the nameservers that a node gives its pods, and on the way to them.
. lib/doctor.sh

main() {
    search_domain
    loopback_stub
    with_unloop
    remove_unloop kubeadm
    no_nameserver
    remove_unloop kubeadm
    old_dns_pods
    remove_unloop kubeadm
    too_many
    remove_unloop kubeadm
    disagreement
    remove_unloop kubeadm
    only_the_host_gets_through
}

search_domain() {
    step "search-domain-swallows"
    lan_resolver 10.1.0.9 'template ANY ANY corp.test {
        rcode SERVFAIL
    }
    forward . 10.1.0.3'
    echo Domains=corp.test >>/etc/systemd/network/eth0.network
    set_lease 10.1.0.9
    fresh_dns_pods
    new_client_pods
    within 60 kubectl exec client -- gai-glibc a.example.
    lookup_fails
    EDIT='/^Domains=/d' cure warning search-domain-swallows SERVFAIL
    cure warning search-domain-swallows 'These pods have it: default/client'
    healthy 192.0.2.3
    set_lease 192.168.7.1
}

loopback_stub() {
    step "resolver-loopback"
    set_kubelet 's|^resolvConf:.*|resolvConf: /etc/resolv.conf|'
    fresh_dns_pods
    lookup_fails
    cure error resolver-loopback
    healthy 192.0.2.1
}

with_unloop() {
    step "upstream-unreachable: unloop's upstream"
    unloop override set 10.1.0.99 >/dev/null
    lookup_fails
    cure error upstream-unreachable 10.1.0.99
    omits 'restart unloop' findings
    healthy 192.0.2.2

    step "upstream-unreachable: unloop itself"
    systemctl stop unloop
    lookup_fails
    cure error upstream-unreachable 169.254.53.53
    healthy 192.0.2.2

    step "unreadable-input: the override"
    echo 'nameserver ten.one' >>/var/lib/unloop/upstreams.conf
    EDIT='/ten.one/d' cure error unreadable-input
    healthy 192.0.2.2

    step "unreadable-input: the daemon may not read the override"
    install -m 0 /dev/stdin /var/lib/unloop/new <<<'nameserver 10.1.0.3'
    mv /var/lib/unloop/{new,upstreams.conf}
    cure error unreadable-input 'Permission denied'
    healthy 192.0.2.3

    step "unreadable-input: the Corefile"
    sed -i 's/^    local {/    lokal {/' /etc/unloop/Corefile
    systemctl reload unloop || true
    EDIT='s/lokal/local/' cure error unreadable-input 'earlier Corefile'
    healthy 192.0.2.3

    step "name-not-found: only a later upstream knows it"
    lan_resolver 10.1.0.8 'hosts {
        192.0.2.8 git.lab.test
        fallthrough
    }
    forward . 10.1.0.2'
    unloop override set 10.1.0.2 10.1.0.8 >/dev/null
    lookup_fails git.lab.test
    NAME=git.lab.test cure warning name-not-found 10.1.0.8
    within 60 resolves client 192.0.2.8 git.lab.test
    NAME=git.lab.test healthy 192.0.2.2

    step "override-not-in-effect: CoreDNS goes around unloop"
    set_corefile 'sub("/etc/resolv.conf"; "10.1.0.3")'
    fresh_dns_pods
    pods_resolve 192.0.2.3
    EDIT='s|forward . 10.1.0.3|forward . /etc/resolv.conf|' cure warning override-not-in-effect around
    healthy 192.0.2.2

    refused_by_acl
    without_tcp

    step "unreachable-from-pods: a firewall"
    iptables -I INPUT -i cni0 -p udp --dport 53 -j DROP
    lookup_fails
    cure error unreachable-from-pods
    healthy 192.0.2.2
    iptables -D INPUT -i cni0 -p udp --dport 53 -j DROP

    step "unreachable-from-pods: replies from a link-local address are dropped"
    iptables -t raw -I OUTPUT -o cni0 -s 169.254.0.0/16 -j DROP
    lookup_fails
    cure error unreachable-from-pods
    healthy 192.0.2.2
    iptables -t raw -D OUTPUT -o cni0 -s 169.254.0.0/16 -j DROP
    sed -i 's|^resolvConf:.*|resolvConf: /run/systemd/resolve/resolv.conf|' /var/lib/kubelet/config.yaml
}

refused_by_acl() {
    step "unreachable-from-pods: unloop's acl"
    cp /etc/unloop/Corefile /run/Corefile
    sed -i 's/allow net .*/allow net 169.254.53.53/' /etc/unloop/Corefile
    systemctl reload unloop
    lookup_fails
    EDIT='s|allow net .*|& 10.244.0.0/16|' cure error unreachable-from-pods REFUSED
    healthy 192.0.2.2
    cp /run/Corefile /etc/unloop/Corefile
    systemctl reload unloop
}

# It does not fit in UDP.
gets_large_answer() { [ "$(dig +short +tcp +tries=1 @10.96.0.10 "n$RANDOM$RANDOM.large.test" | grep -c ^192)" = 100 ]; }

without_tcp() {
    step "upstream-unreachable: it does not serve TCP"
    for address in 10.1.0.5 10.1.0.6; do
        lan_resolver $address "template IN A large.test {
            $(printf 'answer "{{ .Name }} 30 IN A 192.0.2.%s"\n' {1..100})
        }
        forward . 10.1.0.2"
    done
    lan iptables -I INPUT -d 10.1.0.5 -p tcp -j REJECT --reject-with tcp-reset
    unloop override set 10.1.0.5 >/dev/null
    fails gets_large_answer
    NAMESERVER=10.1.0.6 cure warning upstream-unreachable 'over TCP'
    within 30 gets_large_answer
    healthy 192.0.2.2

    step "unreachable-from-pods: a firewall for TCP"
    iptables -I INPUT -i cni0 -p tcp --dport 53 -j DROP
    fails gets_large_answer
    cure warning unreachable-from-pods 'over TCP'
    within 30 gets_large_answer
    healthy 192.0.2.2
    iptables -D INPUT -i cni0 -p tcp --dport 53 -j DROP
}

no_nameserver() {
    step "upstream-unreachable: the kubelet's file names no nameserver"
    : >/etc/empty-resolv.conf
    set_kubelet 's|^resolvConf:.*|resolvConf: /etc/empty-resolv.conf|'
    fresh_dns_pods
    lookup_fails
    cure error upstream-unreachable 'names no nameserver'
    healthy 192.0.2.2
    sed -i 's|^resolvConf:.*|resolvConf: /run/systemd/resolve/resolv.conf|' /var/lib/kubelet/config.yaml
}

old_dns_pods() {
    step "override-not-in-effect: the steps that are left after an install"
    unloop install kubeadm --upstream 10.1.0.3 >/dev/null
    pods_resolve 192.0.2.1
    cure warning override-not-in-effect
    healthy 192.0.2.3
}

too_many() {
    step "too-many-nameservers"
    set_lease 10.1.0.3 10.1.0.2 10.1.0.9 192.168.7.1
    cure warning too-many-nameservers
    healthy 192.0.2.3
}

disagreement() {
    step "upstreams-disagree"
    lan_resolver 10.1.0.7 'hosts {
        192.0.2.7 wiki.lab.test
        fallthrough
    }
    forward . 10.1.0.3'
    set_lease 10.1.0.2 10.1.0.7
    fresh_dns_pods
    NAME=wiki.lab.test cure error upstreams-disagree
    within 60 resolves client 192.0.2.7 wiki.lab.test
    NAME=wiki.lab.test healthy 192.0.2.3
}

only_the_host_gets_through() {
    step "unreachable-from-pods: the upstream's replies reach only the host"
    iptables -t mangle -I FORWARD -s 192.168.7.1 -j DROP
    lookup_fails
    cure error unreachable-from-pods 192.168.7.1
    healthy 192.0.2.1
}
