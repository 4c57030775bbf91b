//! Whom `serve --listen` admits beyond loopback.

use super::*;

#[test]
#[ignore = "needs root, for a network namespace"]
fn only_private_attached_and_allowed_networks_are_admitted() {
    in_namespace(|| {
        // These make any address a possible source, though the host has none of them.
        for range in ["198.18.0.0/15", "10.9.0.0/16", "2001:db8::/32"] {
            ip(&format!("route add local {range} dev lo"));
        }
        // With any rule, the kernel tries local routes first, however narrow another one is.
        ip("rule add priority 100 lookup main");
        std::fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1").unwrap();
        let upstream = Upstream::answering(ANSWER).to_string();
        let daemon = Daemon::arguments(&["serve", "--listen", ":53", "--upstream", &upstream])
            .args(&["--allow", "198.19.0.0/24"])
            .port(53)
            .start();
        let admits = |source: &str| {
            let server = if source.contains(':') { "[::1]:53" } else { "127.0.0.1:53" };
            let reply = Client::udp(server.parse().unwrap()).source(source).lookup("a.test");
            reply.response_code != Refused
        };
        assert!(admits("127.0.0.1") && admits("10.9.0.1") && admits("198.19.0.1"));
        assert_eq!(daemon.tcp().source("198.18.0.9").lookup("a.test").response_code, Refused);

        ip("link add pods type veth peer name peer");
        ip("link set peer up");
        ip("link set pods up");
        ip("address add 192.168.9.1/24 dev pods");
        ip("route add 128.0.0.0/1 dev pods");
        ip("route add 198.18.7.0/24 via 192.168.9.2");
        for (change, client) in [
            ("address VERB 198.18.1.1/24 dev pods", "198.18.1.9"),
            ("address VERB 2001:db8:1::1/64 dev pods nodad", "2001:db8:1::9"),
            ("route VERB 198.18.2.9/32 dev pods", "198.18.2.9"),
            ("route VERB 2001:db8:2::9/128 dev pods", "2001:db8:2::9"),
            ("route VERB 198.18.3.0/24 via 192.168.9.1", "198.18.3.9"),
        ] {
            assert!(!admits(client), "{client}");
            ip(&change.replace("VERB", "add"));
            eventually(change, || admits(client));
            assert!(!admits("198.18.7.9"), "it is behind a router");
            ip(&change.replace("VERB", "delete"));
            eventually(change, || !admits(client));
        }
    });
}

#[test]
fn a_bad_or_useless_allow_is_a_usage_error() {
    for words in ["--listen :53 --allow 10.0.0.0/33", "--conf Corefile --allow 10.0.0.0/8"] {
        let arguments: Vec<_> = ["serve"].into_iter().chain(words.split(' ')).collect();
        Sandbox::new().run(&arguments).expect_code(2).says("--allow");
    }
}
