//! Clusters whose pods have only IPv6, or both families.

use super::tree::Tree;
use super::*;

const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const IPV6: &str = "nameserver fd75:6e6c:6f6f::53";
const IPV6_ONLY: &str = "cluster-cidr: 2001:db8:42::/56\nservice-cidr: 2001:db8:43::/112\n";

#[test]
fn pods_without_ipv4_get_an_ipv6_address() {
    let agent = "[Service]\nExecStart=/usr/local/bin/k3s agent\n";
    let started = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf";
    let any = "0".repeat(32);
    let default_route = format!("{any} 00 {any} 00 fe80{}1 0 0 0 3 eth0\n", "0".repeat(27));
    for (host, options, dns) in [
        (Tree::plain().with(CONFIG, IPV6_ONLY), "", "2001:db8:43::a"),
        (Tree::plain().with(CONFIG, "node-ip: 2001:db8::2\n"), "", "fd00:43::a"),
        (Tree::plain().with("/proc/net/ipv6_route", default_route), "", "fd00:43::a"),
        (Tree::plain(), " --cluster-dns fd00:9::a", "fd00:9::a"),
        (
            Tree::plain()
                .with("/etc/systemd/system/k3s-agent.service", agent)
                .with(started, "clusterDNS: ['fd00:8::a']\n"),
            "",
            "fd00:8::a",
        ),
    ] {
        host.run(&format!("install k3s{options}")).success();
        assert_eq!(host.lines(POD_RESOLV_CONF)[0], IPV6, "{dns}");
        assert_eq!(host.forwards()[1], dns);
    }
}

#[test]
fn pods_with_both_families_keep_ipv4_and_are_admitted_in_both() {
    let both = "cluster-cidr: 2001:db8:42::/56,10.42.0.0/16\n\
                service-cidr: 2001:db8:43::/112,10.43.0.0/16\n";
    let host = Tree::plain().with(CONFIG, both);
    host.run("install k3s").success();
    assert_eq!(host.lines(POD_RESOLV_CONF)[0], "nameserver 169.254.53.53");
    assert_eq!(host.forwards()[1], "2001:db8:43::a 10.43.0.10");
    assert!(host.read(COREFILE).contains("allow net private attached 2001:db8:42::/56\n"));
}

#[test]
fn an_address_of_the_wrong_family_is_refused() {
    let host = Tree::plain().with(CONFIG, IPV6_ONLY);
    host.refuses("install k3s --listen 169.254.53.53", "have no IPv4");
    host.with("/usr/bin/dockerd", "").refuses("install k3s --take-over", "8.8.8.8");
    let host = Tree::plain().with(CONFIG, "cluster-cidr: 10.42.0.0/16\n");
    host.refuses("install k3s --listen fd00::53", "have no IPv6");
}
