//! Upstreams and API servers that are given by host name.

use std::net::SocketAddr;
use std::time::Duration;

use super::*;

/// Covers /etc/resolv.conf and /etc/hosts.
fn host_files(resolv_conf: &str, hosts: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    mount_file(&sandbox.write("resolv.conf", resolv_conf), "/etc/resolv.conf");
    mount_file(&sandbox.write("hosts", hosts), "/etc/hosts");
    sandbox
}

fn answering_at(address: &str, answer: &'static str) -> Upstream {
    Upstream::at(address.parse().unwrap(), move |request| request.answer(answer, 300))
}

/// Gives `name` the address, and denies every other name.
fn only(name: &'static str, address: &'static str, ttl: u32) -> impl Fn(&Request) -> Message {
    move |request| match request.kind() {
        _ if request.name() != name => request.deny(NXDomain, 300),
        A => request.answer(address, ttl),
        _ => request.deny(NoError, 300),
    }
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn the_hosts_file_comes_before_any_server() {
    in_namespace(|| {
        let resolver = Upstream::answering("127.0.0.3");
        let hosts = b"# \xff\n127.0.0.3 a.test # dns.test\nx dns.test\n127.0.0.2\tb.test DNS.test.";
        let _files = host_files(&format!("nameserver {resolver}"), hosts);
        let _upstream = answering_at("127.0.0.2:53", FIRST);
        let daemon = forwarding(&[&"dns.test"], "");
        daemon.wait_for_answer("test", FIRST);
        assert_eq!(daemon.status()["upstreams"].as_array().unwrap().len(), 1);
        assert_eq!(resolver.count("dns.test"), 0);
    });
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn a_denied_name_is_tried_under_each_search_domain() {
    in_namespace(|| {
        let resolver = Upstream::new(only("dns.b.test", "127.0.0.2", 300));
        let _files = host_files(&format!("nameserver {resolver}\nsearch a.test b.test"), b"");
        let _upstream = answering_at("127.0.0.2:53", FIRST);
        forwarding(&[&"dns"], "").wait_for_answer("test", FIRST);
        assert!(resolver.count("dns.a.test") > 0);
    });
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn neither_a_failed_name_nor_an_overridden_one_is_searched_for() {
    in_namespace(|| {
        let (resolver, inside) = (Upstream::replying(ServFail), Upstream::replying(NXDomain));
        let _files = host_files(&format!("nameserver {resolver}\nsearch lan.test"), b"");
        for overrides in [String::new(), format!("forward corp.test {inside}")] {
            let daemon = Daemon::forwarding_to(&"dns.corp.test").override_file(&overrides).start();
            daemon.wait_for_log("cannot resolve dns.corp.test");
            assert_eq!(resolver.count("dns.corp.test.lan.test"), 0, "{overrides}");
        }
    });
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn a_name_is_looked_up_again_when_its_ttl_ends() {
    in_namespace(|| {
        let resolver = Upstream::new(only("dns.test", "127.0.0.2", 1));
        let _files = host_files(&format!("nameserver {resolver}"), b"");
        let _upstreams =
            [answering_at("127.0.0.2:53", FIRST), answering_at("127.0.0.3:53", SECOND)];
        let daemon = forwarding(&[&"dns.test"], "");
        daemon.wait_for_answer("test", FIRST);

        resolver.script(only("dns.test", "127.0.0.3", 300));
        daemon.wait_for_answer("test", SECOND);
        let lookups = resolver.count("dns.test");
        throughout(Duration::from_secs(6), || assert_eq!(resolver.count("dns.test"), lookups));
    });
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn servers_that_refuse_deny_or_stay_silent_are_passed_over() {
    in_namespace(|| {
        let useless =
            [Upstream::replying(Refused), Upstream::replying(NXDomain), Upstream::silent()];
        let resolver = Upstream::new(only("dns.test", "127.0.0.2", 300));
        let lines = useless.iter().chain([&resolver]).map(|it| format!("nameserver {it}\n"));
        let _files = host_files(&lines.collect::<String>(), b"");
        let _upstream = answering_at("127.0.0.2:53", FIRST);
        forwarding(&[&"dns.test"], "").wait_for_answer("test", FIRST);
    });
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn a_link_local_server_is_asked_over_its_interface() {
    in_namespace(|| {
        ip("link add near index 7 type veth peer name far index 8");
        for (link, address) in [("near", "fe80::1"), ("far", "fe80::2")] {
            ip(&format!("link set {link} addrgenmode none"));
            ip(&format!("address add {address}/64 dev {link} nodad"));
            ip(&format!("link set {link} up"));
        }
        let address: SocketAddr = "[fe80::2%8]:53".parse().unwrap();
        let resolver = Upstream::at(address, only("dns.test", "127.0.0.2", 300));
        let _files = host_files("nameserver fe80::2%near", b"");
        let _upstream = answering_at("127.0.0.2:53", FIRST);
        forwarding(&[&"dns.test"], "").wait_for_answer("test", FIRST);
        assert_eq!(resolver.wait_for_query("dns.test").peer.ip().to_string(), "fe80::1");
    });
}

#[test]
#[cfg(feature = "kubernetes")]
#[ignore = "needs root, for network and mount namespaces"]
fn an_api_server_is_found_in_the_hosts_file_or_under_a_search_domain() {
    in_namespace(|| {
        let resolver = Upstream::new(only("searched.b.test", "127.0.0.3", 300));
        let resolv_conf = format!("nameserver {resolver}\nsearch a.test b.test");
        let _files = host_files(&resolv_conf, b"127.0.0.2 listed");
        for (host, address) in [("listed", "127.0.0.2:8080"), ("searched", "127.0.0.3:8080")] {
            let server = std::net::TcpListener::bind(address).unwrap();
            server.set_nonblocking(true).unwrap();
            let options = format!("endpoint http://{host}:8080\nstartup_timeout 0s");
            let _daemon =
                Daemon::block(&format!("kubernetes cluster.local {{\n{options}\n}}")).start();
            eventually("a connection", || server.accept().is_ok());
        }
    });
}
