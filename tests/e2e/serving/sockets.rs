//! `bind`, wildcard sockets, IPv6, and ports that cannot be had.

use std::net::{SocketAddr, TcpListener, UdpSocket};

use super::*;

fn at(host: &str, daemon: &Daemon) -> SocketAddr {
    SocketAddr::new(host.parse().unwrap(), daemon.address.port())
}

fn start_bound(bind: &str, upstream: &Upstream) -> Daemon {
    Daemon::corefile(&format!(".:@port {{\n{bind}\ncache\nforward . {upstream}\n}}")).start()
}

/// The client's socket is connected, so a reply from any other address fails this too.
#[track_caller]
fn assert_serves(daemon: &Daemon, host: &str, source: &str) {
    for protocol in [Protocol::Udp, Protocol::Tcp] {
        let client = Client::new(at(host, daemon), protocol).source(source);
        let name = fresh_name("test");
        for _miss_then_hit in 0..2 {
            assert_eq!(client.lookup(&name).ips(), [ANSWER], "{host} over {protocol:?}");
        }
    }
}

#[track_caller]
fn assert_closed(daemon: &Daemon, host: &str) {
    assert!(Client::tcp(at(host, daemon)).try_connect().is_err(), "{host} takes connections");
    assert!(Client::udp(at(host, daemon)).try_ask(&query("a.test", A)).is_none(), "{host} answers");
}

#[test]
fn bind_listens_on_its_addresses_and_no_others() {
    let upstream = Upstream::answering(ANSWER);
    let daemon = start_bound("bind 127.0.0.2 127.0.0.3\nbind 127.0.0.4", &upstream);
    for host in ["127.0.0.2", "127.0.0.3", "127.0.0.4"] {
        assert_serves(&daemon, host, "127.0.0.1");
        daemon.wait_for_log(&format!(".:{} on {host}", daemon.address.port()));
    }
    assert_closed(&daemon, "127.0.0.1");
}

#[test]
fn one_zone_may_have_a_block_for_each_address() {
    let (first, second) = (Upstream::answering(ANSWER), Upstream::answering(OTHER_ANSWER));
    let daemon = Daemon::corefile(&format!(
        ".:@port {{\nbind 127.0.0.1\nforward . {first}\n}}
        .:@port {{\nbind 127.0.0.2\nforward . {second}\n}}"
    ))
    .start();
    assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
    assert_eq!(Client::udp(at("127.0.0.2", &daemon)).lookup("a.test").ips(), [OTHER_ANSWER]);
}

#[test]
fn a_wildcard_socket_replies_from_the_address_that_was_asked() {
    let upstream = Upstream::answering(ANSWER);
    for bind in ["", "bind 0.0.0.0"] {
        let daemon = start_bound(bind, &upstream);
        assert_serves(&daemon, "127.0.0.1", "127.0.0.1");
        assert_serves(&daemon, "127.0.0.9", "127.0.0.1");
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn ipv6_works_for_clients_and_upstreams() {
    in_namespace(|| {
        ip("address add fd00::53/128 dev lo nodad");
        let upstream = Upstream::at("[::1]:5300".parse().unwrap(), |r| r.answer(ANSWER, 300));

        let wildcard = start_bound("", &upstream);
        assert_serves(&wildcard, "fd00::53", "::1");
        assert_serves(&wildcard, "127.0.0.9", "127.0.0.1");

        let bound = start_bound("bind ::1", &upstream);
        assert_serves(&bound, "::1", "::1");
        assert_closed(&bound, "127.0.0.1");
    });
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn the_wildcard_works_where_ipv6_is_switched_off() {
    in_namespace(|| {
        std::fs::write("/proc/sys/net/ipv6/conf/all/disable_ipv6", "1").unwrap();
        let upstream = Upstream::answering(ANSWER);
        assert_serves(&start_bound("", &upstream), "127.0.0.9", "127.0.0.1");
    });
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn an_interface_stands_for_its_addresses() {
    in_namespace(|| {
        ip("address add 10.200.0.1/32 dev lo");
        ip("address add 10.200.0.2/32 dev lo");
        ip("address add fe80::53/64 dev lo nodad");
        let upstream = Upstream::answering(ANSWER);
        let daemon = start_bound("bind lo {\nexcept 10.200.0.2\n}", &upstream);

        for host in ["127.0.0.1", "10.200.0.1", "::1"] {
            assert_serves(&daemon, host, host);
        }
        assert_closed(&daemon, "10.200.0.2");
        let link_local = format!("[fe80::53%1]:{}", daemon.address.port());
        assert_eq!(Client::udp(link_local.parse().unwrap()).lookup("a.test").ips(), [ANSWER]);
    });
}

#[test]
fn a_taken_port_is_named_with_a_way_to_find_its_owner() {
    let (for_udp, for_tcp) = (free_address(), free_address());
    let _owners = (UdpSocket::bind(for_udp).unwrap(), TcpListener::bind(for_tcp).unwrap());
    for taken in [for_udp, for_tcp] {
        let outcome = Daemon::block("cache").port(taken.port()).finish().expect_code(1);
        outcome.says(&taken.to_string()).says("in use").says("ss -");
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn a_privileged_port_is_named_with_the_capability_that_opens_it() {
    in_namespace(|| {
        let without_capabilities = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
        let outcome =
            Daemon::block("cache").port(53).under(&without_capabilities).finish().expect_code(1);
        outcome.says("127.0.0.1:53").says("CAP_NET_BIND_SERVICE");
    });
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn an_address_or_interface_that_the_host_lacks_is_fatal() {
    in_namespace(|| {
        for missing in ["10.200.0.1", "absent0"] {
            let corefile = format!(".:@port {{\nbind {missing}\ncache\n}}");
            Daemon::corefile(&corefile).finish().expect_code(1).says(missing);
        }
    });
}

#[test]
fn a_restart_takes_the_port_again_at_once() {
    let (mut daemon, _upstream) = caching_daemon();
    let lingering = daemon.tcp().connect();
    lingering.ask(&query("a.test", A));
    daemon.restart();
    assert_eq!(daemon.tcp().lookup("a.test").ips(), [ANSWER]);
}
