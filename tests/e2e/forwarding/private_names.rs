//! What a fallback is not shown, and where unloop's own lookups go.

use super::*;

const LOCAL_NAMES: [&str; 6] =
    ["printer", "db.site.example", "db.internal", "nas.home.arpa", "tv.local", "x.onion"];

#[test]
#[ignore = "needs root, for a network namespace"]
fn a_fallback_with_a_public_address_gets_no_local_name_but_a_private_one_does() {
    in_namespace(|| {
        let sandbox = Sandbox::new();
        sandbox.write("resolv.conf", "search site.example\n");
        mount_file(&sandbox.path("resolv.conf"), "/etc/resolv.conf");
        let [public, private] = [("203.0.113.53", SECOND), ("10.0.0.53", THIRD)]
            .map(|(host, answer)| Upstream::on_new_address(host, 53, answer));
        let daemon = Daemon::block(&stanza(&[&free_address()], "health_check 20ms"))
            .override_file(&format!("fallback {public}"))
            .start();
        daemon.wait_for_answer("public.example", SECOND);
        for name in LOCAL_NAMES {
            assert_eq!(daemon.lookup(name).response_code, ServFail, "{name}");
        }

        daemon.edit_override(&format!("set --fallback {public} {private}"));
        for name in LOCAL_NAMES {
            eventually(name, || daemon.lookup(name).ips() == [THIRD]);
        }
        let leaked = public.matching(|r| r.is_query() && !r.is_under("public.example"));
        assert!(leaked.is_empty(), "{leaked:?}");
    });
}

#[test]
fn the_default_configuration_answers_localhost_itself_and_raises_no_ttl() {
    let upstream = Upstream::new(reply_by_name);
    let arguments = ["serve", "--listen", "127.0.0.1:@port", "--upstream", &upstream.to_string()];
    let daemon = Daemon::arguments(&arguments).start();
    for name in ["localhost", "app.localhost"] {
        assert_eq!(daemon.lookup(name).ips(), ["127.0.0.1"]);
    }
    assert!(upstream.queries().is_empty());
    assert_eq!(daemon.lookup("localhost.test").ips(), [FIRST]);
    for (name, ttl) in [("answer.0.test", 0), ("answer.2.test", 2), ("nxdomain.1.test", 1)] {
        assert_eq!(daemon.lookup(name).ttl(), ttl, "{name}");
    }
}

#[test]
fn the_host_name_of_an_upstream_is_looked_up_where_the_override_says() {
    let (inside, upstream) = (Upstream::answering("127.0.0.1"), Upstream::answering(FIRST));
    let by_name = format!("dns://dns.corp.test:{}", upstream.address.port());
    for line in [format!("forward corp.test {inside}"), "host 127.0.0.1 dns.corp.test".to_owned()] {
        let overrides = format!("nameserver {by_name}\n{line}");
        let daemon = Daemon::forwarding_to(&free_address()).override_file(&overrides).start();
        daemon.wait_for_answer("test", FIRST);
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn an_upstream_given_by_host_name_outlives_a_change_to_a_dead_resolver() {
    in_namespace(|| {
        let (resolver, upstream) = (Upstream::answering("127.0.0.1"), Upstream::answering(FIRST));
        let sandbox = Sandbox::new();
        sandbox.write("resolv.conf", format!("nameserver {resolver}\n"));
        mount_file(&sandbox.path("resolv.conf"), "/etc/resolv.conf");
        let daemon = forwarding(&[&format!("dns.corp.test:{}", upstream.address.port())], "");
        daemon.wait_for_answer("test", FIRST);

        std::fs::write("/etc/resolv.conf", format!("nameserver {}\n", free_address())).unwrap();
        daemon.wait_for_log("cannot resolve dns.corp.test");
        assert_eq!(daemon.lookup("after.test").ips(), [FIRST]);
    });
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn the_name_of_an_api_server_goes_only_where_a_clients_query_would() {
    in_namespace(|| {
        let first = Upstream::replying(NXDomain);
        let (second, fallback) =
            (Upstream::answering("127.0.0.1"), Upstream::answering("127.0.0.1"));
        for host in ["api.parent.svc.cluster.local", "api.public.example"] {
            let kubeconfig = format!(
                "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
                 users: [{{name: u, user: {{token: t}}}}]\n\
                 clusters: [{{name: c, cluster: {{server: 'http://{host}:1'}}}}]\n"
            );
            let sandbox = Sandbox::new();
            sandbox.write("kubeconfig", kubeconfig);
            let service = format!("k8s://a/b?kubeconfig={}", sandbox.path("kubeconfig").display());
            let overrides = format!(
                "nameserver {first} {second}\nfallback {fallback}\nforward other.test {service}"
            );
            let _daemon = Daemon::forwarding_to(&first).override_file(&overrides).start();
            eventually("a second lookup", || first.count(host) > 2);
            assert_eq!((second.count(host), fallback.count(host)), (0, 0), "{host}");
        }
    });
}
