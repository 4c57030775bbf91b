//! Other people's clients, against `https://` and `quic://` listeners.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::authority::{Authority, SERVER_NAME};
use super::listeners::with_certificates;
use super::stream_clients::question;
use crate::support::*;

const ANSWER: &str = "192.0.2.1";

fn daemon() -> Daemon {
    let corefile = format!(
        "https://.:@port quic://.:@port {{\nbind 127.0.0.1\ntls server.pem server.key\n\
         timeouts {{\nread 1m\n}}\nhosts {{\n{ANSWER} a.test\n}}\n}}"
    );
    with_certificates(Daemon::corefile(&corefile), &Authority::new("a")).start()
}

fn kdig(daemon: &Daemon, transport: &str) -> CommandOutput {
    let words = format!(
        "@127.0.0.1 -p {} +tls-ca=ca.pem +tls-hostname={SERVER_NAME} {transport} +timeout=10 a.test",
        daemon.address.port()
    );
    run(daemon.sandbox().command("kdig").args(words.split(' ')))
}

#[test]
#[ignore = "needs kdig"]
fn kdig_is_answered_across_restarts() {
    let mut daemon = daemon();
    for _ in 0..2 {
        let is_done = AtomicBool::new(false);
        let successor = std::thread::scope(|scope| {
            for (transport, shown) in
                [("+https", "HTTP/2-POST"), ("+https-get", "HTTP/2-GET"), ("+quic", "QUIC")]
            {
                let (daemon, is_done) = (&daemon, &is_done);
                scope.spawn(move || {
                    for _ in 0..500 {
                        let was_done = is_done.load(Relaxed);
                        kdig(daemon, transport).success().says(shown).says(ANSWER);
                        if was_done {
                            break;
                        }
                    }
                });
            }
            let successor = daemon.spawn_successor(2);
            daemon.wait_for_exit();
            is_done.store(true, Relaxed);
            successor
        });
        daemon.switch_to(successor);
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_is_answered_in_both_versions_of_http() {
    let daemon = daemon();
    daemon.sandbox().write("query", question("a.test", A));
    let port = daemon.address.port();
    for version in ["2", "1.1"] {
        let words = format!(
            "-sS --http{version} --cacert ca.pem --resolve {SERVER_NAME}:{port}:127.0.0.1 \
             --data-binary @query -o reply -w %{{http_version}},%{{http_code}},%{{content_type}} \
             https://{SERVER_NAME}:{port}/dns-query"
        );
        let output = run(daemon.sandbox().command("curl").args(words.split(' '))).success();
        assert_eq!(output.stdout, format!("{version},200,application/dns-message"));
        let reply = std::fs::read(daemon.sandbox().path("reply")).unwrap();
        assert_eq!(Message::from_vec(&reply).unwrap().ips(), [ANSWER]);
    }
}
