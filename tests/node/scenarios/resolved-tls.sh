# needs: systemd
# A take-over keeps DNSOverTLS, and refuses to end DNSSEC validation.

. lib/networks.sh

configure() {
    printf '[Resolve]\n%b\n' "$1" >/etc/systemd/resolved.conf.d/50-own.conf
    systemctl restart systemd-resolved
}

main() {
    # The lease's resolver gives 192.0.2.85 over TLS, and so an answer tells how it was asked.
    local certificate=/usr/local/share/ca-certificates/lan.crt
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lan -keyout lan.key -out $certificate \
        -addext subjectAltName=IP:192.168.7.1 -addext basicConstraints=CA:FALSE 2>/dev/null
    cat $certificate >>/etc/ssl/certs/ca-certificates.crt
    ln -s $certificate "/etc/ssl/certs/$(openssl x509 -hash -noout -in $certificate).0"
    serve_in /run/lan tls-dns <<<"tls://. {
        tls $certificate /root/lan.key
        $(answers example 192.0.2.85)
    }"

    step "DNSSEC is refused by name"
    resolvectl dnssec eth0 yes
    prints 'DNSSEC=yes \(on eth0\)' fails ./unloop install systemd --take-over
    [ ! -e /etc/unloop ]
    resolvectl dnssec eth0 no

    step "DNSOverTLS=yes"
    configure DNSOverTLS=yes
    within 10 resolves node 192.0.2.85
    prints 'clear text' fails ./unloop install systemd --take-over --upstream 10.1.0.2
    prints 'stays behind unloop' ./unloop install systemd --take-over
    prints 'nameserver 169.254.53.53' cat /etc/resolv.conf
    resolves node 192.0.2.85
    omits 169.254.53.53 resolvectl dns
    step "without its TLS server, nothing is asked in clear text"
    systemctl stop tls-dns
    omits 192.0.2.1 fails gai-glibc clear.example
    unloop uninstall systemd >/dev/null

    step "TLS that is turned on for the link later"
    configure ''
    serve_in /run/lan tls-dns-again <tls-dns.Corefile
    ./unloop install systemd --take-over >/dev/null
    resolves node 192.0.2.1
    resolvectl dnsovertls eth0 yes
    within 10 resolves node 192.0.2.85
}
