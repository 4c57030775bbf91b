//! With no Corefile. It reads /etc/resolv.conf and takes port 53, so each test has its own of both.

use std::fs;
use std::net::SocketAddr;

use super::*;

/// Covers /etc/resolv.conf with a file in the sandbox.
fn own_resolv_conf(contents: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    mount_file(&sandbox.write("resolv.conf", contents), "/etc/resolv.conf");
    sandbox
}

fn nameserver(host: &str, answer: &'static str) -> Upstream {
    Upstream::at(SocketAddr::new(host.parse().unwrap(), 53), move |r| r.answer(answer, 1))
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn it_serves_loopback_from_resolv_conf_in_order_with_failover_and_stale_answers() {
    in_namespace(|| {
        let _files = own_resolv_conf("search test\nnameserver 127.0.0.2\nnameserver 127.0.0.3\n");
        let mut servers = [nameserver("127.0.0.2", ANSWER), nameserver("127.0.0.3", OTHER_ANSWER)];
        let daemon = Daemon::arguments(&["serve"]).port(53).start();
        assert_eq!(daemon.status()["listeners"], serde_json::json!(["dns://127.0.0.1:53"]));
        assert_eq!(daemon.upstream_row(".", &servers[1])["source"], "/etc/resolv.conf:3");
        daemon.wait_for_answer("test", ANSWER);

        servers[0].script(|request| request.reply(Refused));
        assert_eq!(daemon.tcp().lookup("kept.test").ips(), [OTHER_ANSWER]);

        servers.iter_mut().for_each(Upstream::stop);
        eventually("a stale answer", || {
            assert_eq!(daemon.lookup("kept.test").ips(), [OTHER_ANSWER]);
            daemon.status()["cache"]["served_stale"] != 0
        });
    });
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn without_a_nameserver_it_fails_queries_until_one_appears() {
    in_namespace(|| {
        let files = own_resolv_conf("# Not configured yet.\n");
        let daemon = Daemon::arguments(&["serve", "--listen", "127.0.0.1:@port"]).start();
        assert_eq!(daemon.lookup("a.test").response_code, ServFail);
        let status = daemon.status();
        assert_eq!(status["upstreams"], serde_json::json!([]), "it picked a resolver by itself");
        assert!(status["warnings"].to_string().contains("/etc/resolv.conf"), "{status}");

        let _server = nameserver("127.0.0.2", ANSWER);
        fs::write(files.path("resolv.conf"), "nameserver 127.0.0.2\n").unwrap();
        eventually("an answer", || daemon.lookup("a.test").ips() == [ANSWER]);
    });
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn a_resolv_conf_that_names_the_daemon_itself_is_survived() {
    in_namespace(|| {
        let _files = own_resolv_conf("nameserver 127.0.0.1\nnameserver 127.0.0.2\n");
        let _server = nameserver("127.0.0.2", ANSWER);
        let daemon = Daemon::arguments(&["serve"]).port(53).start();
        assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
        assert_eq!(daemon.wait_for_state(".", &daemon, "looping")["source"], "/etc/resolv.conf:1");
    });
}
