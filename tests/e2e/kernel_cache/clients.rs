//! Real clients, and the network between them and the program.

use std::net::UdpSocket;

use super::*;

#[test]
#[ignore = "needs root, musl-gcc, dig and kubectl"]
fn glibc_musl_go_and_dig_are_answered() {
    on_node(|| {
        let upstream = Upstream::new(|request| match request.kind() {
            A => request.answer("127.0.0.9", 300),
            _ => request.deny(NoError, 300),
        });
        let daemon = serve(&caching(&upstream)).start();
        let sandbox = Sandbox::new();
        mount_file(&sandbox.write("resolv.conf", ""), "/etc/resolv.conf");
        let [glibc, musl] = ["cc", "musl-gcc"].map(|compiler| lookup_program(&sandbox, compiler));
        let in_pod = |program: &str, arguments: &[&str]| {
            let run_it =
                || run(sandbox.command(program).args(arguments).env("GODEBUG", "netdns=go"));
            from_kernel(&daemon, || in_network("one", run_it))
        };
        ip("-n one link set lo up");
        for server in [NODE, NODE_V6] {
            for options in ["", "options edns0 trust-ad"] {
                let text = format!("nameserver {server}\n{options}\n");
                std::fs::write("/etc/resolv.conf", text).unwrap();
                in_pod(&glibc, &["glibc.test"]).success();
                in_pod(&musl, &["musl.test"]).success();
            }
            let go = ["--server=http://go.test:1", "-v=9", "get", "--raw=/"];
            in_pod("kubectl", &go).says("127.0.0.9");
            in_pod("dig", &["dig.test"]).success().says("127.0.0.9").says("COOKIE");
        }
    });
}

#[test]
#[ignore = "needs root, and ethtool"]
fn checksums_are_right_whichever_side_computes_them() {
    on_node(|| {
        // The client is behind the pod, whose card completes or keeps what the program left.
        ip("netns add far");
        ip("-n one link add inner up type veth peer name eth0 netns far");
        ip("-n far link set eth0 up");
        for (net, pod, length) in
            [("10.245.0.", "10.244.0.2", 24), ("fd00:245::", "fd00:244::2", 64)]
        {
            ip(&format!("-n one address add {net}1/{length} dev inner nodad"));
            ip(&format!("-n far address add {net}2/{length} dev eth0 nodad"));
            ip(&format!("-n far route add default via {net}1"));
            ip(&format!("route add {net}0/{length} via {pod}"));
        }
        for setting in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
            in_network("one", || std::fs::write(format!("/proc/sys/net/{setting}"), "1").unwrap());
        }
        let upstream = Upstream::new(|request| request.answer_of_size(request.name().len() * 9));
        let daemon = serve(&caching(&upstream)).start();
        // With `rx off` a receiver trusts no card.
        in_network("far", || command("ethtool -K eth0 rx off"));
        for (queries, replies) in [("on", "on"), ("on", "off"), ("off", "on"), ("off", "off")] {
            in_network("far", || command(&format!("ethtool -K eth0 tx {queries}")));
            in_network("one", || command(&format!("ethtool -K inner tx {replies}")));
            for server in [NODE, NODE_V6] {
                for name in ["odd.test", "even.test", "a-name-with-a-reply-of-over-400-bytes.test"]
                {
                    from_kernel(&daemon, || {
                        in_network("far", || port_53(server).ask(&query(name, RecordType::NULL)))
                    });
                }
            }
        }
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_host_is_answered_on_loopback_if_its_socket_is_connected() {
    on_node(|| {
        let upstream = Upstream::answering(ANSWER);
        let daemon = serve(&caching(&upstream)).start();
        for server in ["127.0.0.1", "::1", NODE, NODE_V6] {
            assert_eq!(from_kernel(&daemon, || port_53(server).lookup("a.test")).ips(), [ANSWER]);
        }
        assert_eq!(from_sockets(&daemon, || unconnected(NODE)).ips(), [ANSWER]);
    });
}

/// Asks as musl does.
fn unconnected(server: &str) -> Message {
    let (socket, mut reply) = (UdpSocket::bind("0.0.0.0:0").unwrap(), [0; 512]);
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.send_to(&query("a.test", A).bytes(), (server, 53)).unwrap();
    let (length, from) = socket.recv_from(&mut reply).unwrap();
    assert_eq!(from.to_string(), format!("{server}:53"));
    Message::from_vec(&reply[..length]).unwrap()
}

#[test]
#[ignore = "needs root and nftables"]
fn a_query_that_nat_has_sent_to_us_gets_its_reply_through_nat() {
    on_node(|| {
        const SERVICE: &str = "10.96.0.10";
        ip("route add 10.96.0.0/16 dev pods");
        for hook in ["prerouting", "output"] {
            nft(&format!(
                "table ip service {{
                    chain {hook}_nat {{
                        type nat hook {hook} priority -100
                        ip daddr {SERVICE} dnat to {NODE}
                    }}
                }}"
            ));
        }
        let upstream = Upstream::answering(ANSWER);
        let daemon = serve(&caching(&upstream)).start();
        from_kernel(&daemon, || lookup_from("one", "a.test"));
        let both = || [port_53(SERVICE).lookup("a.test").ips(), unconnected(SERVICE).ips()];
        assert_eq!(from_sockets(&daemon, both), [[ANSWER]; 2]);
        assert_eq!(from_sockets(&daemon, || in_network("one", both)), [[ANSWER]; 2]);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_wildcard_listener_takes_only_what_its_socket_would_get() {
    on_node(|| {
        add_pod("two", 3);
        let upstream = Upstream::answering(ANSWER);
        let daemon = Daemon::corefile(&format!(".:53 {{\n{}\n}}", caching(&upstream))).start();
        for server in [NODE, NODE_V6] {
            from_kernel(&daemon, || in_network("one", || port_53(server).lookup("a.test")));
        }
        let ask = |server| in_network("one", || port_53(server).lookup("a.test").ips());

        let address = "10.244.0.3:53".parse().unwrap();
        let _in_pod = in_network("two", || Upstream::at(address, |r| r.answer(OTHER_ANSWER, 300)));
        assert_eq!(from_sockets(&daemon, || ask("10.244.0.3")), [OTHER_ANSWER]);

        ip("address add 10.244.0.9/24 dev pods");
        assert_eq!(from_kernel(&daemon, || ask("10.244.0.9")), [ANSWER]);
        let other =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).unwrap();
        other.set_reuse_port(true).unwrap();
        other.set_read_timeout(Some(TIMEOUT)).unwrap();
        other.bind(&"10.244.0.9:53".parse::<SocketAddr>().unwrap().into()).unwrap();
        let _waiting = in_network("one", || port_53("10.244.0.9").send(&query("a.test", A)));
        UdpSocket::from(other).recv(&mut [0; 512]).expect("the query is the other socket's");
    });
}
