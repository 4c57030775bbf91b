//! `forward` to servers that speak TLS, HTTPS or QUIC.

use std::thread;

use super::authority::{Authority, Identity, SERVER_NAME};
use super::server::{EncryptedServer, Transport};
use crate::support::*;

const ANSWER: &str = "192.0.2.1";
const TCP_KEEPALIVE: u16 = 11;

/// Runs each of these once for every transport.
macro_rules! over_every_transport {
    ($($test:ident),* $(,)?) => {
        over_every_transport!(@module tls, Tls, $($test),*);
        over_every_transport!(@module https, Https, $($test),*);
        over_every_transport!(@module quic, Quic, $($test),*);
    };
    (@module $module:ident, $transport:ident, $($test:ident),*) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test(super::Transport::$transport);
            })*
        }
    };
}

over_every_transport!(
    queries_share_a_connection_that_names_the_server,
    a_certificate_may_name_the_address,
    a_host_name_is_resolved_and_verified,
    a_restarted_server_is_dialled_again,
    an_idle_connection_expires,
    a_bad_certificate_fails_closed,
    probes_find_a_loop_and_its_end,
);

struct Fixture {
    authority: Authority,
    backend: Upstream,
    server: EncryptedServer,
}

impl Fixture {
    fn new(transport: Transport) -> Self {
        Self::with(transport, |authority| authority.issue(SERVER_NAME))
    }

    fn with(transport: Transport, identity: impl FnOnce(&Authority) -> Identity) -> Self {
        let (authority, backend) = (Authority::new("trusted"), Upstream::answering(ANSWER));
        let server = EncryptedServer::start(transport, &identity(&authority), backend.address);
        Self { authority, backend, server }
    }

    /// Starts a daemon with one worker, because each worker has its own connections.
    fn forward(&self, to: &str, options: &str) -> Daemon {
        Daemon::block(&format!(
            "errors\nforward . {to} {{\ntls ca.pem\nread_timeout 4s\n{options}\n}}"
        ))
        .file("ca.pem", &self.authority.pem())
        .workers(1)
        .start()
    }

    fn daemon(&self, options: &str) -> Daemon {
        self.forward(&self.server.url(), &format!("tls_servername {SERVER_NAME}\n{options}"))
    }
}

fn queries_share_a_connection_that_names_the_server(transport: Transport) {
    let fixture = Fixture::new(transport);
    let daemon = fixture.daemon("expire 1m");
    assert_eq!(daemon.lookup("first.test").ips(), [ANSWER]);
    let client = daemon.udp();
    thread::scope(|scope| {
        for n in 0..8 {
            scope.spawn(move || assert_eq!(client.lookup(&format!("{n}.many")).ips(), [ANSWER]));
        }
    });
    (0..20).for_each(|n| assert_eq!(client.lookup(&format!("{n}.in-turn")).ips(), [ANSWER]));
    // A stall of the machine can look like a dead connection, and so cost another.
    assert!(fixture.server.connections(".in-turn.").len() < 10);
    // Many TLS servers answer one query at a time, so a burst is spread over connections.
    assert!(transport == Transport::Tls || fixture.server.connections(".many.").len() <= 2);
    assert_eq!(fixture.server.server_names(), [Some(SERVER_NAME.to_owned())].into());
}

fn a_certificate_may_name_the_address(transport: Transport) {
    let fixture = Fixture::with(transport, |authority| authority.issue("127.0.0.1"));
    let daemon = fixture.forward(&fixture.server.url(), "source_address 127.0.0.7");
    assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
    assert_eq!(fixture.server.server_names(), [None].into());
    assert_eq!(
        fixture.server.connections("a.test.").first().unwrap().ip().to_string(),
        "127.0.0.7"
    );
}

fn a_host_name_is_resolved_and_verified(transport: Transport) {
    let (fixture, resolver) = (Fixture::new(transport), Upstream::answering("127.0.0.1"));
    let to = format!("{}://{SERVER_NAME}:{}", transport.scheme(), fixture.server.address.port());
    let daemon = fixture.forward(&to, &format!("resolver {resolver}"));
    eventually("an answer", || daemon.lookup("a.test").ips() == [ANSWER]);
    assert_eq!(fixture.server.server_names(), [Some(SERVER_NAME.to_owned())].into());
    assert_eq!(resolver.count("a.test"), 0);
}

fn a_restarted_server_is_dialled_again(transport: Transport) {
    let mut fixture = Fixture::new(transport);
    let daemon = fixture.daemon("expire 1m");
    assert_eq!(daemon.lookup("before.test").ips(), [ANSWER]);
    fixture.server.stop();
    fixture.server.resume();
    if transport == Transport::Quic {
        // QUIC gets no reset, so the daemon notices the dead connection only by a timeout.
        eventually("an answer", || daemon.lookup("between.test").ips() == [ANSWER]);
    }
    assert_eq!(daemon.lookup("after.test").ips(), [ANSWER]);
}

fn an_idle_connection_expires(transport: Transport) {
    let fixture = Fixture::new(transport);
    let daemon = fixture.daemon("expire 100ms");
    eventually("a second connection", || {
        assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
        thread::sleep(std::time::Duration::from_millis(300));
        fixture.server.connections("a.test.").len() > 1
    });
}

fn a_bad_certificate_fails_closed(transport: Transport) {
    let fixtures = [
        ("UnknownIssuer", Fixture::with(transport, |_| Authority::new("other").issue(SERVER_NAME))),
        ("not valid for name", Fixture::with(transport, |authority| authority.issue("other.test"))),
        ("expired", Fixture::with(transport, |authority| authority.issue_expired(SERVER_NAME))),
    ];
    for (reason, fixture) in fixtures {
        let daemon = fixture.daemon("");
        assert_eq!(daemon.lookup("a.test").response_code, ServFail);
        let line = daemon.wait_for_log("plugin/errors: 2 a.test. A:");
        assert!(line.contains("certificate") && line.contains(reason), "{line}");
        assert!(fixture.backend.traffic().is_empty());
    }
}

fn probes_find_a_loop_and_its_end(transport: Transport) {
    let (fixture, working) = (Fixture::new(transport), Upstream::answering("192.0.2.2"));
    let daemon = fixture.forward(
        &format!("{} {working}", fixture.server.url()),
        &format!("tls_servername {SERVER_NAME}\npolicy sequential"),
    );
    fixture.server.relay_to(daemon.address);
    let mut names = (0..).map(|n| format!("{n}.loop.test"));
    eventually("the loop to be proved", || {
        daemon.lookup(&names.next().unwrap());
        !daemon.log_lines("[WARNING] plugin/loop:").is_empty()
    });
    daemon.wait_for_state(".", fixture.server.url(), "looping");
    assert_eq!(daemon.lookup("around.test").ips(), ["192.0.2.2"]);

    fixture.server.relay_to(fixture.backend.address);
    daemon.wait_for_state(".", fixture.server.url(), "healthy");
    assert!(!fixture.backend.probes().is_empty());
}

#[test]
fn a_server_name_may_follow_the_address() {
    let fixture = Fixture::new(Transport::Tls);
    let to = format!("tls://127.0.0.1%{SERVER_NAME}:{}", fixture.server.address.port());
    assert_eq!(fixture.forward(&to, "").lookup("a.test").ips(), [ANSWER]);
}

#[test]
fn the_override_trusts_the_system_roots() {
    let (fixture, replaced) = (Fixture::new(Transport::Tls), Upstream::silent());
    let port = fixture.server.address.port();
    let daemon = Daemon::block(&format!("forward . {replaced}"))
        .override_file(&format!("nameserver tls://127.0.0.1%{SERVER_NAME}:{port}"))
        .file("roots.pem", &fixture.authority.pem())
        .env("SSL_CERT_FILE", "roots.pem")
        .start();
    assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
}

#[test]
fn https_queries_may_be_sent_with_get() {
    let fixture = Fixture::new(Transport::Https);
    assert_eq!(fixture.daemon("doh_method GET").lookup("a.test").ips(), [ANSWER]);
}

#[test]
fn quic_queries_have_no_id_and_no_tcp_keepalive() {
    let fixture = Fixture::new(Transport::Quic);
    let reply = fixture.daemon("").tcp().ask(&query("a.test", A).with_option(TCP_KEEPALIVE, &[]));
    assert_eq!(reply.ips(), [ANSWER]);
    let sent = &fixture.backend.queries_for("a.test")[0].message;
    assert_eq!((sent.id, sent.option(TCP_KEEPALIVE)), (0, None));
}
