//! The other directives of a block keep their effect.

use std::collections::HashSet;

use super::frames::*;
use super::*;

#[test]
#[ignore = "needs root, for network namespaces"]
fn acl_holds_by_client_type_and_zone() {
    on_node(|| {
        add_pod("two", 3);
        let upstream = Upstream::new(|request| request.deny(NoError, 300));
        let acl = "acl secret.test {\nallow net 10.244.0.2 fd00:244::2\nblock\n}
            acl {\nblock type AAAA net 10.244.0.2/32\nallow net attached\ndrop\n}";
        let daemon = serve(&format!("{acl}\n{}", caching(&upstream))).start();
        let code = |pod, server, name, kind| {
            in_network(pod, || port_53(server).ask(&query(name, kind)).response_code)
        };
        for server in [NODE, NODE_V6] {
            assert_eq!(from_kernel(&daemon, || code("one", server, "a.secret.test", A)), NoError);
            assert_eq!(from_sockets(&daemon, || code("two", server, "a.secret.test", A)), Refused);
        }
        assert_eq!(from_kernel(&daemon, || code("two", NODE, "a.test", AAAA)), NoError);
        assert_eq!(from_sockets(&daemon, || code("one", NODE, "a.test", AAAA)), Refused);
        assert_eq!(from_kernel(&daemon, || code("one", NODE, "a.test", A)), NoError);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn acl_follows_attached_networks_for_copies_that_are_already_there() {
    on_node(|| {
        ip("-n one address add 198.18.0.1/32 dev eth0");
        ip(&format!("-n one route add {NODE} dev eth0 src 198.18.0.1"));
        ip("route add 198.18.0.1 dev pods");
        let upstream = Upstream::answering(ANSWER);
        let acl = "acl {\nallow net attached\nblock\n}";
        let daemon = serve(&format!("{acl}\n{}", caching(&upstream))).start();
        let code = |name| lookup_from("one", name).response_code;
        assert_eq!(from_kernel(&daemon, || code("a.test")), NoError);

        // It is still routed through the same interface.
        ip("route replace 198.18.0.1 via 10.244.0.2");
        eventually("the refusal", || code("a.test") == Refused);
        assert_eq!(from_sockets(&daemon, || code("a.test")), Refused);
        ip("route replace 198.18.0.1 dev pods");
        assert_eq!(from_kernel(&daemon, || code("a.test")), NoError);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_cached_failure_keeps_its_extended_error() {
    on_node(|| {
        let upstream = Upstream::new(|request| request.deny(ServFail, 300));
        let directives = format!("cache {{\nservfail 5m\n}}\nkernel_cache\nforward . {upstream}");
        let daemon = serve(&directives).start();
        wait_for_interfaces(&daemon, &["lo", "one"]);
        let ask = || port_53(NODE).ask(&query("a.test", A).with_edns(1232));
        let reply = from_sockets(&daemon, || in_network("one", ask));
        assert_eq!(reply.extended_error(), Some((13, String::new())));
    });
}

#[test]
#[ignore = "needs root, and socat"]
fn a_forged_address_does_not_get_past_acl() {
    on_node(|| {
        let (vm, hosts) = (Vm::start(), "hosts {\n192.0.2.1 a.test\n}");
        let acl = "acl {\nallow net private\nblock\n}";
        let daemon = serve(&format!("{acl}\ncache\nkernel_cache\n{hosts}")).workers(1).start();
        let replies = |from| {
            vm.exchange(&Datagram::new(from, 2000, NODE, query("a.test", A).bytes()).frame()).len()
        };
        assert_eq!(from_kernel(&daemon, || replies(VM)), 1);
        for forged in ["10.1.1.1", "127.0.0.1"] {
            assert_eq!(from_sockets(&daemon, || replies(forged)), 0);
        }
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn loadbalance_shuffles_each_set_or_keeps_the_entry_to_itself() {
    on_node(|| {
        let upstream = Upstream::new(|request| {
            let prefix = if request.kind() == A { "192.0.2." } else { "2001:db8::" };
            let address = |n| address_record(&name("cdn.test"), 300, &format!("{prefix}{n}"));
            let alias = cname_record(&request.name(), "cdn.test");
            request.reply_with([alias].into_iter().chain((1..=3).map(address)))
        });
        let orders = |directives: &str, kind| {
            let daemon = serve(&format!("{directives}\n{}", caching(&upstream))).start();
            let ask = || port_53(NODE).ask(&query("a.test", kind)).data();
            from_kernel(&daemon, ask);
            let (orders, hits) =
                counting(&daemon, || HashSet::<_>::from_iter((0..200).map(|_| ask())));
            assert_eq!(hits, 200);
            assert!(orders.iter().all(|order| order[0] == "cdn.test."), "{orders:?}");
            assert!(orders.iter().all(|order| HashSet::<_>::from_iter(order).len() == 4));
            orders.len()
        };
        assert_eq!(
            [orders("loadbalance", A), orders("loadbalance", AAAA), orders("", A)],
            [6, 6, 1]
        );

        let prefer = "loadbalance round_robin {\nprefer 192.0.2.3/32\n}";
        let daemon = serve(&format!("{prefer}\n{}", caching(&upstream))).start();
        wait_for_interfaces(&daemon, &["lo", "one"]);
        assert_eq!(from_sockets(&daemon, || port_53(NODE).lookup("a.test")).ips()[0], "192.0.2.3");
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn prometheus_and_top_count_every_hit() {
    on_node(|| {
        let (upstream, metrics) = (Upstream::new(|r| r.deny(NXDomain, 300)), free_address());
        let daemon = serve(&format!("prometheus {metrics}\n{}", caching(&upstream))).start();
        let ask = || in_network("one", || port_53(NODE_V6).ask(&query("gone.test", AAAA)));
        assert_eq!(from_kernel(&daemon, ask).response_code, NXDomain);
        let counts = || {
            let (page, server) = (scrape(metrics), r#"server="dns://[fd00:244::1]:53""#);
            [
                ("coredns_dns_requests_total", &[server, r#"family="2""#, r#"type="AAAA""#][..]),
                ("coredns_dns_responses_total", &[server, r#"rcode="NXDOMAIN""#]),
                ("coredns_cache_hits_total", &[server, r#"type="denial""#]),
                ("unloop_kernel_cache_hits_total", &[]),
            ]
            .map(|(name, labels)| page.metric(name, labels).unwrap())
        };
        let before = counts();
        (0..100).for_each(|_| _ = ask());
        eventually("every hit to be counted", || counts() == before.map(|count| count + 100.0));

        let report = std::thread::scope(|scope| {
            let top = scope.spawn(|| daemon.run(&["top", "--for", "1500ms", "--json"]));
            while !top.is_finished() {
                ask();
            }
            top.join().unwrap().json()
        });
        assert_eq!(report["clients"][0]["address"], "fd00:244::2");
        assert_eq!(report["names"][0]["name"], "gone.test.");
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_block_that_logs_is_left_out_and_status_says_why() {
    on_node(|| {
        let upstream = Upstream::answering(ANSWER);
        let logged =
            corefile(&format!("log\n{}", caching(&upstream))).replacen('.', "logged.test", 1);
        let rewriting = corefile(&format!("rewrite ttl brief.test 5\n{}", caching(&upstream)));
        let daemon = Daemon::corefile(&(logged + &rewriting)).start();
        from_kernel(&daemon, || lookup_from("one", "a.test"));
        from_sockets(&daemon, || lookup_from("one", "a.logged.test"));
        eventually("four lines", || daemon.log_lines("a.logged.test").len() == 4);
        daemon.run(&["status"]).says("Corefile:1: `log` must see each query");
        assert_eq!(from_sockets(&daemon, || lookup_from("one", "brief.test")).ttl(), 5);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_question_that_a_view_or_dns64_may_take_is_not_copied() {
    on_node(|| {
        add_pod("two", 3);
        let upstream = Upstream::answering(ANSWER);
        let view = format!(
            "view two {{\nexpr client_ip() == '10.244.0.3'\n}}\nhosts {{\n{OTHER_ANSWER} a.split.test\n}}"
        );
        let others = corefile(&format!("dns64\n{}", caching(&upstream)));
        let daemon =
            Daemon::corefile(&format!("split.test{}{others}", corefile(&view))).port(53).start();
        assert_eq!(from_kernel(&daemon, || lookup_from("one", "a.test")).ips(), [ANSWER]);
        assert_eq!(from_sockets(&daemon, || lookup_from("one", "a.split.test")).ips(), [ANSWER]);
        assert_eq!(lookup_from("two", "a.split.test").ips(), [OTHER_ANSWER]);
        from_sockets(&daemon, || in_network("one", || port_53(NODE).ask(&query("a.test", AAAA))));
    });
}
