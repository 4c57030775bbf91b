//! What `doctor` sees from a pod's network. The neighbour namespace stands for the pod.

use std::net::SocketAddr;
use std::os::unix::fs::symlink;

use super::host::*;
use crate::loops::network::{NODE, connect_neighbour};
use crate::support::*;

const ID: &str = "unreachable-from-pods";
const UNLOOP_ADDRESS: &str = "169.254.53.53";
const CLUSTER_DNS: &str = "10.43.0.10";

/// A k3s node with unloop and a CoreDNS pod. It returns the stand-ins for unloop and cluster DNS.
fn node() -> (Host, Upstream, Upstream) {
    connect_neighbour();
    ip(&format!("-n neighbour route add default via {NODE}"));
    let host = Host::k3s().with_unloop().with(K3S_CONFIG, &format!("node-ip: {NODE}\n")).with_pod(
        "kube-system/coredns-1",
        70,
        &format!("nameserver {UNLOOP_ADDRESS}\n"),
    );
    std::fs::create_dir(host.sandbox.path("host/proc/70/ns")).unwrap();
    symlink("/run/netns/neighbour", host.sandbox.path("host/proc/70/ns/net")).unwrap();
    let serve = |address| Upstream::on_new_address(address, 53, "192.0.2.1");
    (host, serve(UNLOOP_ADDRESS), serve(CLUSTER_DNS))
}

fn drop_towards_pod(rule: &str) {
    nft("flush ruleset");
    nft(&format!(
        "table ip filter {{ chain out {{ type filter hook output priority 0; oifname near {rule} drop; }}; }}"
    ));
}

#[test]
#[ignore = "needs root"]
fn replies_that_are_dropped_on_the_way_back() {
    in_namespace(|| {
        let (host, _unloop, _cluster_dns) = node();
        host.online(&[]).is_clean();

        drop_towards_pod(&format!("ip saddr {UNLOOP_ADDRESS}"));
        let report = host.online(&[]);
        report.passes("upstream-unreachable");
        let fix = report.finds("error", ID, &[UNLOOP_ADDRESS, "kube-system/coredns-1", "no reply"]);
        assert_eq!(install_arguments(&fix), ["k3s", "--listen", NODE]);

        drop_towards_pod("tcp sport 53");
        let fix = host.online(&[]).finds("warning", ID, &["over TCP"]);
        // The node's own address is no better.
        assert!(fix.contains("iptables -I OUTPUT"), "{fix}");

        drop_towards_pod(&format!("ip saddr {CLUSTER_DNS}"));
        host.online(&[]).finds("error", ID, &[CLUSTER_DNS, "bridge-nf-call-iptables"]);
    });
}

#[test]
#[ignore = "needs root"]
fn servers_that_treat_pods_differently() {
    in_namespace(|| {
        let (host, unloop, cluster_dns) = node();
        let is_host = |peer: SocketAddr| peer.ip().to_string() == UNLOOP_ADDRESS;
        unloop.script(move |r| r.reply(if is_host(r.peer) { NXDomain } else { Refused }));
        let fix = host.online(&[]).finds("error", ID, &["REFUSED"]);
        assert!(fix.contains("allow net"), "{fix}");

        cluster_dns.script(|request| request.reply(ServFail));
        let report = host.online(&[]);
        report.finds("error", "cluster-dns-fails", &["kubernetes.default.svc.cluster.local"]);
        report.finds("error", "cluster-dns-fails", &["outside names fail", "SERVFAIL"]);
    });
}

#[test]
#[ignore = "needs root"]
fn cluster_dns_that_refuses_outside_names_as_in_a_loop() {
    in_namespace(|| {
        let (id, (host, _unloop, cluster_dns)) = ("cluster-dns-fails", node());
        let is_known = |r: &Request| r.is_under("cluster.local") || r.is_under("corp.test");
        cluster_dns.script(
            move |r| if is_known(r) { r.answer("192.0.2.1", 30) } else { r.reply(Refused) },
        );
        host.online(&[]).finds("error", id, &["outside names fail", "REFUSED"]);
        host.online(&["--name", "web.shop.svc.cluster.local"]).finds("error", id, &["REFUSED"]);
        host.online(&["--name", "git.corp.test"]).finds("warning", id, &["resolve git.corp.test"]);

        // A name that the daemon has had an answer for counts only while its upstream is selective.
        let upstream = Upstream::answering("192.0.2.1");
        let daemon = Daemon::forwarding_to(&upstream).start();
        daemon.lookup("wiki.corp.test");
        let state = daemon.sandbox().state_dir();
        let state = ["--state-dir", state.to_str().unwrap()];
        host.online(&state).finds("error", id, &["REFUSED"]);
        upstream.script(
            move |r| if is_known(r) { r.answer("192.0.2.1", 30) } else { r.reply(Refused) },
        );
        host.online(&state).finds("warning", id, &["resolve wiki.corp.test"]);
        upstream.script(|request| request.reply(Refused));
        host.online(&state).finds("error", id, &["REFUSED"]);
    });
}
