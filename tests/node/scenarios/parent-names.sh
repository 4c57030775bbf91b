# needs: systemd
# `install k3s --take-over` in a tenant VM keeps the names of the cluster around it.

. lib/networks.sh

server=api.vms.svc.cluster.local

main() {
    # Only its answer to the version query shows that the lease's resolver is a cluster's.
    lan ip address add 10.1.0.96/32 dev lo
    serve_in /run/lan parent-dns <<<". {
        bind 10.1.0.96
        template IN TXT dns-version.cluster.local {
            answer \"{{ .Name }} 30 IN TXT 1.1.0\"
        }
        $(answers vms.svc.cluster.local 192.0.2.96)
    }"
    set_lease 10.1.0.96
    add_k3s k3s-agent

    step "before the tenant's DNS is up"
    prints 'inside another cluster' ./unloop install k3s --take-over
    unloop override set 10.1.0.2
    resolves node 192.0.2.96 $server
    within 5 resolves node 192.0.2.2
    prints NXDOMAIN dig none.svc.cluster.local

    step "with it, the node has the names of both"
    attach services 10.43.0.1/24 10.43.0.10/24
    serve_in /run/netns/services tenant-dns <<<". {
        $(answers default.svc.cluster.local 192.0.2.43)
    }"
    within 20 resolves node 192.0.2.43 web.default.svc.cluster.local
    resolves node 192.0.2.96 other.$server
    prints 'No file needs to change' unloop install k3s
}
