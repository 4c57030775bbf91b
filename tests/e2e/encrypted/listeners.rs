//! `tls://` keys with the `tls` directive, and `/metrics` over TLS.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;

use super::authority::{Authority, Identity, SERVER_NAME};
use crate::support::*;

fn with_identity(builder: DaemonBuilder, stem: &str, identity: &Identity) -> DaemonBuilder {
    builder
        .file(&format!("{stem}.pem"), &identity.certificate.pem())
        .file(&format!("{stem}.key"), &identity.key.serialize_pem())
}

pub fn with_certificates(builder: DaemonBuilder, authority: &Authority) -> DaemonBuilder {
    with_identity(builder, "server", &authority.issue(SERVER_NAME)).file("ca.pem", &authority.pem())
}

fn listener(authority: &Authority, options: &str) -> DaemonBuilder {
    listener_with(authority, options, "")
}

pub fn listener_with(authority: &Authority, options: &str, directives: &str) -> DaemonBuilder {
    let tls = format!("tls server.pem server.key ca.pem {{\n{options}\n}}");
    let corefile = format!("tls://.:@port {{\nbind 127.0.0.1\n{tls}\n{directives}\nwhoami\n}}");
    with_certificates(Daemon::corefile(&corefile), authority)
}

pub fn ask(authority: &Authority, server: SocketAddr, client: Option<&Identity>) -> io::Result<()> {
    let mut stream = authority.connect(server, client);
    let question = query("a.test", A);
    stream.write_all(&framed(&question.bytes()))?;
    let reply = Message::from_vec(&read_framed(&mut stream)?).unwrap();
    assert_eq!((reply.id, reply.response_code), (question.id, NoError));
    Ok(())
}

#[test]
fn each_client_auth_mode_admits_the_clients_that_it_should() {
    let authority = Authority::new("trusted");
    let (stranger, known) = (Authority::new("other").issue("a.test"), authority.issue("a.test"));
    let cases = [
        ("nocert", [true, true, true]),
        ("request", [true, true, true]),
        ("require", [false, true, true]),
        ("verify_if_given", [true, false, true]),
        ("require_and_verify", [false, false, true]),
    ];
    for (mode, expected) in cases {
        let daemon = listener(&authority, &format!("client_auth {mode}")).start();
        let admitted = [None, Some(&stranger), Some(&known)]
            .map(|client| ask(&authority, daemon.address, client).is_ok());
        assert_eq!(admitted, expected, "{mode}: with no certificate, a stranger's, a known one");
    }
}

#[test]
fn forward_presents_its_own_certificate() {
    let authority = Authority::new("trusted");
    let server = listener(&authority, "client_auth require_and_verify").start();
    for (files, code) in [("client.pem client.key ca.pem", NoError), ("ca.pem", ServFail)] {
        let options = format!("tls {files}\ntls_servername {SERVER_NAME}");
        let client = Daemon::block(&format!("forward . tls://{server} {{\n{options}\n}}"));
        let client = with_identity(client, "client", &authority.issue("client.test"));
        let client = client.file("ca.pem", &authority.pem()).start();
        assert_eq!(client.lookup("a.test").response_code, code);
    }
}

#[test]
fn plain_dns_gets_no_answer_and_does_no_harm() {
    let authority = Authority::new("trusted");
    let daemon = listener(&authority, "").start();
    assert!(daemon.tcp().try_ask(&query("a.test", A)).is_none());
    assert!(daemon.udp().try_ask(&query("a.test", A)).is_none());
    ask(&authority, daemon.address, None).unwrap();
}

#[test]
fn a_reload_picks_up_a_new_certificate() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let daemon = listener(&old, "").start();
    let identity = new.issue(SERVER_NAME);
    daemon.write("server.pem", &identity.certificate.pem());
    daemon.write("server.key", &identity.key.serialize_pem());
    ask(&old, daemon.address, None).unwrap();
    daemon.signal(Signal::USR1);
    eventually("the new certificate", || ask(&new, daemon.address, None).is_ok());
}

#[test]
fn the_key_log_is_private_and_comes_with_a_warning() {
    let authority = Authority::new("trusted");
    let daemon = listener(&authority, "keylog secrets").start();
    ask(&authority, daemon.address, None).unwrap();
    daemon.wait_for_log("can decrypt");
    assert!(daemon.sandbox().read("secrets").contains("CLIENT_TRAFFIC_SECRET_0 "));
    let metadata = daemon.sandbox().path("secrets").metadata().unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_wrong_key_stops_the_start_and_a_missing_one_only_warns_a_check() {
    let authority = Authority::new("trusted");
    let other_key = authority.issue(SERVER_NAME).key.serialize_pem();
    let started = listener(&authority, "").file("server.key", &other_key).finish();
    started.expect_code(1).says("Corefile:3").says("server.key is not the key of server.pem");

    let sandbox = Sandbox::new();
    sandbox.write("Corefile", "tls://. {\ntls server.pem server.key\nwhoami\n}");
    sandbox.run(&["check", "Corefile"]).success().says("cannot read server.pem");
}

pub fn metrics_over_tls(authority: &Authority, address: SocketAddr, more: &str) -> DaemonBuilder {
    let config = "tls_server_config:\n  cert_file: ../server.pem\n  key_file: ../server.key\n";
    let builder =
        Daemon::block(&format!("prometheus {address} {{\ntls web/config.yml\n}}\nwhoami"));
    with_certificates(builder, authority).file("web/config.yml", &format!("{config}{more}"))
}

#[test]
fn metrics_may_demand_a_client_certificate() {
    let (authority, address) = (Authority::new("trusted"), free_address());
    let more = "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ../ca.pem\n";
    let _daemon = metrics_over_tls(&authority, address, more).start();
    let scrape = |client: Option<&Identity>| {
        let mut stream = authority.connect(address, client);
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        io::read_to_string(stream)
    };
    assert!(scrape(Some(&authority.issue("scraper.test"))).unwrap().contains("coredns_build_info"));
    assert!(scrape(None).is_err());
    assert!(http_get(address, "/metrics").is_err());
}

#[test]
fn passwords_for_metrics_are_refused_rather_than_ignored() {
    let more = "basic_auth_users:\n  admin: hunter2\n";
    let started = metrics_over_tls(&Authority::new("trusted"), free_address(), more).finish();
    assert!(!started.expect_code(1).says("basic_auth_users").output().contains("hunter2"));
}
