//! The link and the exemptions, between a pod and a kube-proxy that is made of nftables rules.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::*;
use crate::loops::network::{NEIGHBOUR, NODE, SERVICE, connect_neighbour, on_neighbour};

const LINK_LOCAL: &str = "169.254.20.10";
const NODE_V6: &str = "fd00:1::1";
const SERVICE_V6: &str = "fd00:96::a";
const BY_COREDNS: &str = "192.0.2.1";
const BY_UNLOOP: &str = "192.0.2.2";
const READY: &str = "127.0.0.1:8153";

/// The neighbour is the pod, and mocks on the node's own addresses are CoreDNS.
struct Node {
    _coredns: [Upstream; 2],
    upstream: Upstream,
}

impl Node {
    fn new() -> Self {
        connect_neighbour();
        ip(&format!("address add {NODE_V6}/64 dev near nodad"));
        ip("-n neighbour address add fd00:1::2/64 dev far nodad");
        ip(&format!("-n neighbour route add default via {NODE}"));
        ip(&format!("-n neighbour route add default via {NODE_V6}"));
        let rules = format!(
            "ip daddr {SERVICE} dnat ip to {NODE}; ip6 daddr {SERVICE_V6} dnat ip6 to {NODE_V6};"
        );
        nft(&format!(
            "table inet proxy {{
                chain pods {{ type nat hook prerouting priority -100; {rules} }}
                chain node {{ type nat hook output priority -100; {rules} }}
            }}"
        ));
        let coredns = |host| Upstream::at(server(host), |r| r.answer(BY_COREDNS, 30));
        Self { _coredns: [NODE, NODE_V6].map(coredns), upstream: Upstream::answering(BY_UNLOOP) }
    }

    fn cache(&self, flags: &str) -> DaemonBuilder {
        let template = format!(
            "cluster.local {{\nbind __PILLAR__LOCAL__DNS__\nforward . __PILLAR__CLUSTER__DNS__\n}}\n\
             . {{\nbind __PILLAR__LOCAL__DNS__\nready {READY}\nforward . {}\n}}\n",
            self.upstream
        );
        node_cache(&format!("-localip {LINK_LOCAL},{SERVICE},{SERVICE_V6} {flags}"), &template)
            .env("KUBE_DNS_SERVICE_HOST", NODE)
    }
}

fn server(host: &str) -> SocketAddr {
    SocketAddr::new(host.parse().unwrap(), 53)
}

/// The answer that a pod gets, unless its query is lost.
fn try_in_pod(host: &str) -> Option<String> {
    let client = Client::udp(server(host)).timeout(Duration::from_millis(300));
    on_neighbour(|| client.try_ask(&query("a.test", A))).map(|reply| reply.ips().concat())
}

/// The pod and the node get this answer at the first try, over UDP and TCP.
#[track_caller]
fn assert_answered(host: &str, answer: &str) {
    for client in [Client::udp(server(host)), Client::tcp(server(host))] {
        assert_eq!(on_neighbour(|| client.lookup("a.test")).ips(), [answer], "the pod: {client:?}");
        assert_eq!(client.lookup("a.test").ips(), [answer], "the node: {client:?}");
    }
}

#[track_caller]
fn assert_services_answered(answer: &str) {
    assert_answered(SERVICE, answer);
    assert_answered(SERVICE_V6, answer);
}

fn readiness() -> HttpResponse {
    http_get(READY.parse().unwrap(), "/ready").unwrap()
}

fn has_link() -> bool {
    ip("link").contains("nodelocaldns")
}

fn stop(daemon: &Daemon) {
    daemon.signal(Signal::TERM);
    assert!(daemon.wait_for_exit().success());
}

#[test]
#[ignore = "needs root and nftables"]
fn queries_come_to_unloop_only_while_it_runs() {
    in_namespace(|| {
        let node = Node::new();
        assert_services_answered(BY_COREDNS);
        let mut daemon = node.cache("").start();
        assert_services_answered(BY_UNLOOP);
        assert_answered(LINK_LOCAL, BY_UNLOOP);
        assert_eq!(Client::udp(server(SERVICE)).lookup("a.cluster.local").ips(), [BY_COREDNS]);
        assert_eq!((readiness().status, warnings(&daemon)), (200, "[]".into()));

        for _ in 0..2 {
            daemon.kill();
            assert!(has_link() && !nft("list tables").contains("unloop"));
            assert_services_answered(BY_COREDNS);
            daemon.restart();
            assert_services_answered(BY_UNLOOP);
        }
        stop(&daemon);
        assert!(!has_link() && !nft("list tables").contains("unloop"));
        assert_services_answered(BY_COREDNS);

        stop(&node.cache("-skipteardown").start());
        assert!(ip("address show nodelocaldns").contains(SERVICE));
        assert_services_answered(BY_COREDNS);
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn what_is_removed_is_put_back() {
    in_namespace(|| {
        let node = Node::new();
        let _daemon = node.cache("").start();
        for damage in [
            "link delete nodelocaldns",
            "link set nodelocaldns down",
            &format!("address delete {SERVICE}/32 dev nodelocaldns"),
        ] {
            ip(damage);
            for host in [SERVICE, SERVICE_V6, LINK_LOCAL] {
                eventually(damage, || try_in_pod(host).as_deref() == Some(BY_UNLOOP));
            }
        }
        nft("flush ruleset");
        assert_eq!(nft("list tables").matches("unloop-").count(), 2);
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn two_overlap_and_none_of_a_pods_queries_is_lost() {
    in_namespace(|| {
        let node = Node::new();
        let (old, is_done) = (node.cache("").start(), AtomicBool::new(false));
        let progress = || {
            let enough = node.upstream.queries().len() + 20;
            eventually("more queries", || node.upstream.queries().len() > enough);
        };
        let new = std::thread::scope(|scope| {
            scope.spawn(|| {
                on_neighbour(|| {
                    for _ in (0..10_000).take_while(|_| !is_done.load(Relaxed)) {
                        assert_eq!(
                            Client::udp(server(SERVICE)).lookup("a.test").ips(),
                            [BY_UNLOOP]
                        );
                        std::thread::sleep(Duration::from_millis(2));
                    }
                })
            });
            let new = node.cache("").start();
            progress();
            stop(&old);
            progress();
            is_done.store(true, Relaxed);
            new
        });
        assert_eq!(
            new.log_lines("added the"),
            [""; 0],
            "the old one removed what the new one needs"
        );
        stop(&new);
        assert!(!has_link());
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn a_new_daemon_without_its_override_leaves_the_queries_to_the_old_one() {
    in_namespace(|| {
        let node = Node::new();
        let _old = node.cache("").start();
        let new = node.cache("").override_file("nameserver 192.0.2.300\n").spawn();
        new.wait_for_log("leaving queries to the running unloop");
        new.run(&["status"]).expect_code(1);
        assert_services_answered(BY_UNLOOP);
        new.sandbox().run(&["override", "unset"]).success();
        new.wait_until_serving();
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn only_an_address_that_is_served_is_intercepted() {
    in_namespace(|| {
        let node = Node::new();
        let own = node.cache("").env("KUBE_DNS_SERVICE_HOST", SERVICE);
        own.finish().expect_code(1).says("unloop's own address");
        node.cache("").file("base", ". {\nbind 192.0.2.99\n}").finish().expect_code(1);
        assert!(!has_link());

        let block =
            |hosts| format!(". {{\nbind {hosts}\nready {READY}\nforward . {}\n}}", node.upstream);
        let daemon = node.cache("").file("base", &block(LINK_LOCAL)).start();
        assert_services_answered(BY_COREDNS);
        assert!(readiness().body.contains("the Corefile does not listen there"));
        for (hosts, answer) in [("__PILLAR__LOCAL__DNS__", BY_UNLOOP), (LINK_LOCAL, BY_COREDNS)] {
            daemon.write("base", &block(hosts));
            daemon.signal(Signal::HUP);
            eventually(hosts, || try_in_pod(SERVICE).as_deref() == Some(answer));
        }
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn a_client_whose_packets_a_firewall_drops_is_left_to_kube_proxy() {
    in_namespace(|| {
        let node = Node::new();
        for (hook, rule) in
            [("input", "iif near ct state untracked"), ("output", "oif near ct state untracked")]
        {
            let daemon = node.cache("").start();
            assert_services_answered(BY_UNLOOP);
            nft(&format!(
                "table inet firewall {{
                    chain all {{ type filter hook {hook} priority 0; {rule} meta l4proto udp drop; }}
                }}"
            ));
            for host in [SERVICE, SERVICE_V6] {
                eventually(hook, || try_in_pod(host).as_deref() == Some(BY_COREDNS));
                assert_eq!(Client::udp(server(host)).lookup("a.test").ips(), [BY_UNLOOP]);
            }
            wait_for_warning(
                &daemon,
                &format!("drops DNS between unloop and {NEIGHBOUR}, fd00:1::2,"),
            );
            nft("delete table inet firewall");
        }
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn ipvs_and_cilium_are_named_and_only_the_link_local_address_is_intercepted() {
    in_namespace(|| {
        let node = Node::new();
        let daemon = node.cache("").start();
        for (link, cause) in [("kube-ipvs0", "IPVS mode"), ("cilium_host", "Cilium")] {
            ip(&format!("link add {link} type bridge"));
            if link == "kube-ipvs0" {
                ip(&format!("address add {SERVICE}/32 dev {link}"));
            }
            wait_for_warning(&daemon, cause);
            assert!(readiness().status == 503 && readiness().body.contains(cause));
            assert_answered(SERVICE, BY_COREDNS);
            assert_answered(LINK_LOCAL, BY_UNLOOP);

            ip(&format!("link delete {link}"));
            eventually("readiness", || readiness().status == 200);
            assert_services_answered(BY_UNLOOP);
        }
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn without_the_capability_it_says_so_and_pods_keep_their_dns() {
    in_namespace(|| {
        let node = Node::new();
        let limited = |flags| node.cache(flags).under(&["setpriv", "--bounding-set=-net_admin"]);
        limited("").finish().expect_code(1).says("needs the capability NET_ADMIN");

        node.cache("").start().kill();
        let daemon = limited("-setupinterface=false").start();
        wait_for_warning(&daemon, "cannot add the nftables rules");
        assert_eq!(readiness().status, 503);
        assert_services_answered(BY_COREDNS);
        assert_answered(LINK_LOCAL, BY_UNLOOP);
    });
}

#[test]
#[ignore = "needs root and nftables"]
fn commands_on_the_node_find_the_daemon_wherever_its_state_is() {
    in_namespace(|| {
        let node = Node::new();
        mount_tmpfs("/var/lib", "mode=755");
        let on_node = |words: &[&str]| run(Command::new(UNLOOP).env_clear().args(words));
        let plain = Daemon::block("whoami").start();
        on_node(&["status"]).expect_code(1);
        drop(plain);

        let daemon = node.cache("").start();
        assert_eq!(on_node(&["status", "--json"]).json()["pid"], daemon.pid());
        let set = on_node(&["override", "set", "--host", "a.test", "192.0.2.9"]);
        set.success().says("the change is not in force").says("in its pod");
    });
}
