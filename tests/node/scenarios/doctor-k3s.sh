# needs: cluster
# The faults of k3s and MicroK8s. Their files and units are stand-ins, around the real kubelet.
. lib/doctor.sh

main() {
    ./become-k3s >/dev/null
    healthy 192.0.2.1
    unreadable_config
    public_fallback
    outranked
    corefile_edit
    shadowed_forward
    remove_unloop k3s k3s
    joined_microk8s
}

unreadable_config() {
    step "unreadable-input"
    echo 'node-label: [' >>/etc/rancher/k3s/config.yaml
    EDIT='/^node-label/d' cure error unreadable-input config.yaml
    healthy 192.0.2.1
}

public_fallback() {
    step "public-fallback"
    lan ip address replace 169.254.1.1/32 dev lo
    set_lease 10.1.0.3 169.254.1.1
    cure warning public-fallback
    set_lease 10.1.0.3
    healthy 192.0.2.3
}

outranked() {
    step "override-not-in-effect: a later drop-in"
    unloop override set 10.1.0.2 >/dev/null
    echo 'resolv-conf: /run/systemd/resolve/resolv.conf' >/etc/rancher/k3s/config.yaml.d/zzz.yaml
    systemctl restart k3s
    fresh_dns_pods
    pods_resolve 192.0.2.3
    EDIT='s/^resolv-conf/# &/' cure error override-not-in-effect outranks
    healthy 192.0.2.2
}

corefile_edit() {
    step "corefile-edit-will-revert"
    set_corefile 'sub("/etc/resolv.conf"; "192.168.7.1")'
    cure warning corefile-edit-will-revert
    healthy 192.0.2.1

    step "corefile-edit-will-revert: another directive"
    set_corefile 'sub("errors"; "errors\n    log")'
    echo log >log.override
    within 90 finds warning corefile-edit-will-revert 'adds `log`'
    bash -c "$(sed s/FILE/log.override/ /run/fix)" >/dev/null
    healthy 192.0.2.1
    system delete configmap coredns-custom >/dev/null
}

shadowed_forward() {
    step "forward-shadowed"
    local manifest=/var/lib/rancher/k3s/server/manifests/coredns.yaml
    sed -i 's|\\n    loop\\n|\\n    import /etc/coredns/custom/*.override&|' $manifest
    kubectl replace -f $manifest >/dev/null
    system create configmap coredns-custom --from-literal=a.override='forward lab.example 10.1.0.3' >/dev/null
    resolves client 192.0.2.1 a.lab.example
    cure warning forward-shadowed
    within 30 resolves client 192.0.2.3 b.lab.example
    EDIT='s/forward lab.example 10.1.0.3/log/' cure info forward-shadowed
    healthy 192.0.2.1
    omits forward-shadowed findings
    system delete configmap coredns-custom >/dev/null
}

joined_microk8s() {
    step "resolv-conf-missing: MicroK8s has copied the flag from another node"
    local args=/var/snap/microk8s/current/args unit=snap.microk8s.daemon-kubelite
    systemctl -q disable --now k3s
    rm /etc/systemd/system/k3s.service
    mkdir -p $args
    echo --service-cluster-ip-range=10.96.0.0/16 >$args/kube-apiserver
    echo --cluster-cidr=10.244.0.0/16 >$args/kube-proxy
    printf '%s\n' --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \
        --resolv-conf=/etc/unloop/resolv.conf >$args/kubelet
    printf '[Service]\nExecStart=/bin/sh -c "exec /usr/local/bin/kubelet $$(cat %s)"\n' $args/kubelet \
        >/etc/systemd/system/$unit.service
    systemctl daemon-reload
    systemctl start $unit
    fresh_dns_pods
    lookup_fails
    cure error resolv-conf-missing /etc/unloop/resolv.conf
    healthy 192.0.2.1
}
