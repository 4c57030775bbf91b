# needs: cluster
# Faults in the DNS Service, on the way to it, and in the kubelet's settings.
. lib/doctor.sh

main() {
    no_endpoints
    address_taken
    service_path
    kubelet_settings
    names
    failing_upstream
    unprotected_address
}

no_endpoints() {
    step "dns-no-endpoints: scaled to zero"
    system scale deployment coredns --replicas=0 >/dev/null
    lookup_fails
    cure error dns-no-endpoints 'scaled to zero'
    healthy 192.0.2.1

    step "dns-no-endpoints: no port 53"
    system patch service kube-dns --type json --patch '[{"op": "replace", "path": "/spec/ports/0/port", "value": 5353}]' >/dev/null
    lookup_fails web
    EDIT='s/ port: 5353/ port: 53/' cure error dns-no-endpoints 'lacks UDP port 53'
    healthy 192.0.2.1

    step "dns-no-endpoints: no Service"
    system delete service kube-dns >/dev/null
    cure error dns-no-endpoints 'no Service has'
    ./mend-corefile
    healthy 192.0.2.1
}

address_taken() {
    step "dns-ip-taken"
    system delete service kube-dns --ignore-not-found >/dev/null
    within 20 kubectl create service clusterip squatter --clusterip=10.96.0.10 --tcp=80
    lookup_fails web
    cure error dns-ip-taken default/squatter
    ./mend-corefile
    healthy 192.0.2.1
}

service_path() {
    step "unreachable-from-pods: the bridge skips iptables"
    sysctl -qw net.bridge.bridge-nf-call-iptables=0
    lookup_fails
    cure error unreachable-from-pods bridge-nf-call-iptables
    healthy 192.0.2.1

    step "unreachable-from-pods: kube-proxy's rules are gone"
    iptables -t nat -F KUBE-SERVICES
    lan iptables -I INPUT -d 10.96.0.10 -j DROP
    lookup_fails web
    cure error unreachable-from-pods kube-proxy
    healthy 192.0.2.1
}

kubelet_settings() {
    step "dns-ip-outside-service-cidr"
    set_kubelet 's/^- 10.96.0.10/- 10.244.0.250/'
    new_client_pods
    lookup_fails
    EDIT='s/10.244.0.250/10.96.0.10/' cure error dns-ip-outside-service-cidr
    cure error stale-pods default/client
    healthy 192.0.2.1

    step "dns-no-endpoints: the kubelet has another address than the Service"
    set_kubelet 's/^- 10.96.0.10/- 10.96.0.11/'
    new_client_pods
    lookup_fails
    EDIT='s/10.96.0.11/10.96.0.10/' cure error dns-no-endpoints 'is at 10.96.0.10'
    cure error stale-pods default/client
    healthy 192.0.2.1

    step "resolv-conf-missing: the setting is empty"
    set_kubelet 's|^resolvConf:.*|resolvConf: ""|'
    fresh_dns_pods
    lookup_fails
    EDIT='s|^resolvConf:.*|resolvConf: /run/systemd/resolve/resolv.conf|' cure error resolv-conf-missing 'is empty'
    grep -q 'set resolv-conf to /run/systemd/resolve/resolv.conf' /run/fix
    healthy 192.0.2.1

    step "resolv-conf-missing: no such file"
    set_kubelet 's|/run/systemd/resolve/resolv.conf|/etc/resolve.conf|'
    fresh_dns_pods
    lookup_fails
    EDIT='s|/etc/resolve.conf|/run/systemd/resolve/resolv.conf|' cure error resolv-conf-missing
    healthy 192.0.2.1
}

names() {
    step "name-not-found: a pod has no Service"
    lookup_fails client.default
    NAME=client.default finds error name-not-found 'A pod has that name' >/dev/null
    bash -c "$(sed s/PORT/80/ /run/fix)" >/dev/null
    within 60 kubectl exec client -- gai-musl client.default
    NAME=client.default healthy 192.0.2.1
}

failing_upstream() {
    step "cluster-dns-fails: the upstream refuses every name"
    lan_resolver 10.1.0.9 'template ANY ANY . {
        rcode REFUSED
    }'
    set_lease 10.1.0.9
    fresh_dns_pods
    lookup_fails
    cure error cluster-dns-fails 'outside names'
    healthy 192.0.2.2

    step "name-not-found: the node does not ask cluster DNS"
    local name=web.default.svc.cluster.local
    fails gai-glibc $name
    NAME=$name cure warning name-not-found 'this host does not send'
    within 30 gai-glibc $name
    NAME=$name healthy 192.0.2.2

    for typed in web.default.cluster.local wbe.default web.defualt.svc; do
        step "name-not-found: $typed is misspelt"
        lookup_fails $typed
        NAME=$typed cure error name-not-found "$name"
        grep -q -- "--name $name\$" /run/fix
    done
    kubectl exec client -- gai-musl $name
}

unprotected_address() {
    step "dns-ip-unprotected"
    kubectl delete validatingadmissionpolicies,validatingadmissionpolicybindings --all >/dev/null
    system get service kube-dns -o json |
        jq '.metadata |= {name, namespace, labels} | .spec.clusterIP = "10.96.7.53" | del(.spec.clusterIPs)' >/run/service.json
    system delete service kube-dns >/dev/null
    within 20 kubectl create -f /run/service.json
    set_kubelet 's/^- 10.96.0.10/- 10.96.7.53/'
    unloop install kubeadm >/dev/null
    new_client_pods
    cure warning dns-ip-unprotected
    healthy 192.0.2.2
}
