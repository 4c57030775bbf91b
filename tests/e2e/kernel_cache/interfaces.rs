//! Where the program is attached, and for how long.

use super::*;

#[test]
#[ignore = "needs root, for network namespaces"]
fn it_follows_pods_and_keeps_off_the_uplink() {
    on_node(|| {
        ip("netns add lan");
        ip("link add uplink up type veth peer name eth0 netns lan");
        ip("route add default dev uplink");
        let upstream = Upstream::answering(ANSWER);
        let daemon = serve(&caching(&upstream)).start();
        wait_for_interfaces(&daemon, &["lo", "one"]);

        add_pod("two", 3);
        from_kernel(&daemon, || lookup_from("two", "a.test"));
        ip("link delete one");
        wait_for_interfaces(&daemon, &["lo", "two"]);

        // Without a bridge, as Calico has it.
        ip("link set two nomaster");
        ip("route add 10.244.0.3/32 dev two");
        ip("-n two neighbour flush all");
        from_kernel(&daemon, || lookup_from("two", "a.test"));
        ip("-6 route add default dev two table 7");
        wait_for_interfaces(&daemon, &["lo"]);
        assert_eq!(daemon.status()["warnings"], serde_json::json!([]));
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_default_route_through_a_nexthop_object_makes_an_uplink() {
    on_node(|| {
        // A route then names its nexthop object, and no interface.
        std::fs::write("/proc/sys/net/ipv4/nexthop_compat_mode", "0").unwrap();
        let upstream = Upstream::answering(ANSWER);
        let daemon = serve(&caching(&upstream)).start();
        ip("nexthop add id 1 via 10.244.0.2 dev pods");
        ip("nexthop add id 2 group 1");
        for id in [2, 1] {
            wait_for_interfaces(&daemon, &["lo", "one"]);
            ip(&format!("route add default nhid {id}"));
            wait_for_interfaces(&daemon, &["lo"]);
            ip(&format!("nexthop delete id {id}"));
        }
        wait_for_interfaces(&daemon, &["lo", "one"]);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_interface_that_cannot_be_taken_gives_a_warning() {
    in_namespace(|| {
        ip("tuntap add tun0 mode tun");
        check_block("cache\nkernel_cache tun0").success().says("neither Ethernet nor loopback");
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn each_block_has_its_own_interfaces_and_a_bridge_stands_for_its_ports() {
    on_node(|| {
        add_pod("two", 3);
        let upstream = Upstream::answering(ANSWER);
        let block = |zone, names| {
            let directives = caching(&upstream).replace("_cache", &format!("_cache {names}"));
            corefile(&directives).replacen('.', zone, 1)
        };
        let daemon =
            Daemon::corefile(&(block("a.test", "one later") + &block(".", "pods"))).start();
        wait_for_interfaces(&daemon, &["one", "two"]);
        from_kernel(&daemon, || lookup_from("one", "a.test"));
        from_sockets(&daemon, || lookup_from("two", "a.test"));
        from_kernel(&daemon, || lookup_from("two", "b.test"));
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_hand_over_keeps_answering_and_nothing_answers_after_a_crash_or_an_exit() {
    on_node(|| {
        let upstream = Upstream::answering(ANSWER);
        let mut daemon = serve(&caching(&upstream)).start();
        let ask = || assert_eq!(lookup_from("one", "a.test").ips(), [ANSWER]);
        from_kernel(&daemon, ask);
        let successor = daemon.spawn_successor(2);
        while daemon.is_running() {
            ask();
        }
        assert!(daemon.switch_to(successor).wait_for_exit().success());

        for signal in [Signal::KILL, Signal::TERM] {
            from_kernel(&daemon, ask);
            daemon.signal(signal);
            daemon.wait_for_exit();
            assert!(in_network("one", || port_53(NODE).try_ask(&query("a.test", A))).is_none());
            daemon.restart();
        }

        from_kernel(&daemon, ask);
        daemon.write("Corefile", &corefile(&format!("cache\nforward . {upstream}")));
        daemon.signal(Signal::USR1);
        let descriptors = format!("/proc/{}/fd", daemon.pid());
        eventually("the program to be unloaded", || {
            let mut open = std::fs::read_dir(&descriptors).unwrap().flatten();
            !open.any(|it| {
                it.path().read_link().is_ok_and(|it| it.to_string_lossy().contains("bpf"))
            })
        });
        assert!(figures(&daemon).is_null());
        daemon.signal(Signal::STOP);
        let brief = port_53(NODE).timeout(std::time::Duration::from_millis(200));
        eventually("silence", || {
            in_network("one", || brief.try_ask(&query("a.test", A))).is_none()
        });
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn other_programs_on_the_interface_get_every_packet_that_it_does_not_answer() {
    on_node(|| {
        // Another unloop, on another port, is a real tc program that comes later in the order.
        let (upstream, other) = (Upstream::answering(ANSWER), Upstream::answering(OTHER_ANSWER));
        let earlier = Daemon::corefile(&corefile(&caching(&other)).replace(":53", ":54")).start();
        wait_for_interfaces(&earlier, &["lo", "one"]);
        command("tc qdisc add dev one clsact");
        command("tc filter add dev one ingress protocol ip u32 match u32 0 0 classid 1:1");
        let classic = command("tc filter show dev one ingress");

        let daemon = serve(&caching(&upstream)).start();
        from_kernel(&daemon, || lookup_from("one", "a.test"));
        let on_port = |port| Client::udp(SocketAddr::new(NODE.parse().unwrap(), port));
        let ask_other = || in_network("one", || on_port(54).lookup("a.test").ips());
        assert_eq!(from_kernel(&earlier, ask_other), [OTHER_ANSWER]);
        let over_tcp = || Client::tcp(SocketAddr::new(NODE.parse().unwrap(), 53)).lookup("a.test");
        assert_eq!(in_network("one", over_tcp).ips(), [ANSWER]);
        let classified = || {
            let counts: Value =
                serde_json::from_str(&command("tc -s -j qdisc show dev one")).unwrap();
            let clsact = counts.as_array().unwrap().iter().find(|it| it["kind"] == "clsact");
            clsact.unwrap()["packets"].as_u64().unwrap()
        };
        let before = classified();
        (0..20).for_each(|_| _ = lookup_from("one", &fresh_name("test")));
        assert!(classified() >= before + 20);
        drop(daemon);
        assert_eq!(command("tc filter show dev one ingress"), classic);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn it_needs_two_capabilities_and_without_them_warns_once() {
    on_node(|| {
        let upstream = Upstream::answering(ANSWER);
        let with = |capabilities: &str| {
            let set = format!("--bounding-set=-all,+net_bind_service{capabilities}");
            serve(&caching(&upstream)).under(&["setpriv", &set]).start()
        };
        from_kernel(&with(",+bpf,+net_admin"), || lookup_from("one", "a.test"));

        for capabilities in ["", ",+bpf", ",+net_admin"] {
            let daemon = with(capabilities);
            daemon.signal(Signal::USR1);
            daemon.wait_for_log("Reloading complete");
            assert_eq!(lookup_from("one", "a.test").ips(), [ANSWER]);
            assert_eq!(daemon.log_lines("kernel_cache").len(), 1, "{}", daemon.log());
            daemon.run(&["status"]).says("CAP_BPF and CAP_NET_ADMIN");
        }
    });
}

#[test]
#[ignore = "needs root, for network and time namespaces"]
fn a_time_namespace_does_not_change_ttls() {
    on_node(|| {
        let upstream = Upstream::answering(ANSWER);
        let shifted = ["unshare", "--time", "--monotonic", "100000"];
        let daemon = serve(&caching(&upstream)).under(&shifted).start();
        let ttl = from_kernel(&daemon, || lookup_from("one", "a.test")).ttl();
        assert!((250..=300).contains(&ttl), "{ttl}");
    });
}
