//! `dnstap`, as the `dnstap` program reads it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::encrypted::authority::{Authority, SERVER_NAME, provider};
use crate::support::*;

/// The `dnstap` program, printing what it gets as JSON.
fn collector(sandbox: &Sandbox, flag: &str, socket: &str) -> Process {
    let mut command = sandbox.command("dnstap");
    command.args(["-j", flag, socket]);
    Process::spawn(command)
}

/// Waits for the collector's first message of a type that has `text`.
fn message(collector: &Process, kind: &str, text: &str) -> Value {
    let line = collector.wait_for_line(kind, |line| line.contains(kind) && line.contains(text));
    serde_json::from_str(&line).unwrap()
}

#[test]
#[ignore = "needs dnstap"]
fn a_real_collector_reads_client_and_forwarder_messages() {
    let (upstream, remote) = (Upstream::answering("192.0.2.1"), free_address());
    let daemon = Daemon::block(&format!(
        "metadata\ncache\nforward . {upstream}\n\
         dnstap unix://tap.sock full {{\nidentity node-1\nversion v0\nextra \"{{name}} via {{/forward/upstream}}\"\n}}\n\
         dnstap tcp://{remote}"
    ))
    .start();
    // Nothing listens yet, so this one's messages must be kept.
    let question = query("a.test", A);
    daemon.udp().source("127.0.0.7").ask(&question);
    let full = collector(daemon.sandbox(), "-u", "tap.sock");
    let brief = collector(daemon.sandbox(), "-l", &remote.to_string());

    let asked = message(&full, "CLIENT_QUERY", "a.test.");
    assert_eq!((&asked["identity"], &asked["version"]), (&json!("node-1"), &json!("v0")));
    assert_eq!(asked["message"]["query_address"], "127.0.0.7");
    assert_eq!(asked["message"]["socket_protocol"], "UDP");
    assert!(
        asked["message"]["query_message"].to_string().contains(&format!("id: {}", question.id))
    );
    let forwarded = message(&full, "FORWARDER_QUERY", "a.test.")["message"].clone();
    let received = upstream.wait_for_query("a.test");
    assert_eq!(forwarded["response_port"], upstream.address.port());
    assert!(
        forwarded["query_message"].to_string().contains(&format!("id: {}", received.message.id))
    );
    let returned = message(&full, "FORWARDER_RESPONSE", "192.0.2.1")["message"].clone();
    assert_eq!(returned["query_port"], received.peer.port());
    let answered = message(&full, "CLIENT_RESPONSE", "192.0.2.1")["message"].clone();
    assert!(answered["query_time"].as_str().unwrap().starts_with("20"), "{answered}");
    assert!(answered["response_time"].as_str().unwrap().starts_with("20"), "{answered}");
    assert!(message(&brief, "CLIENT_RESPONSE", "")["message"]["response_message"].is_null());

    full.kill();
    daemon.wait_for_log("closed the connection");
    daemon.tcp().lookup("a.test");
    let restarted = collector(daemon.sandbox(), "-u", "tap.sock");
    assert_eq!(
        message(&restarted, "CLIENT_RESPONSE", "a.test.")["message"]["socket_protocol"],
        "TCP"
    );
    assert_eq!(restarted.log_lines("FORWARDER"), [""; 0], "it was a cache hit");
}

/// The type of a control frame, or the bytes of a data frame.
fn read_frame(stream: &mut impl Read) -> Result<Vec<u8>, u8> {
    let mut read = |length| {
        let mut bytes = vec![0; length];
        stream.read_exact(&mut bytes).unwrap();
        bytes
    };
    let number = |bytes: Vec<u8>| u32::from_be_bytes(bytes.try_into().unwrap()) as usize;
    match number(read(4)) {
        0 => {
            let length = number(read(4));
            Err(read(length)[3])
        }
        length => Ok(read(length)),
    }
}

/// Plays a collector's part in the handshake.
fn accept(stream: &mut (impl Read + Write)) {
    assert_eq!(read_frame(stream), Err(4), "READY");
    stream
        .write_all(b"\0\0\0\0\0\0\0\x22\0\0\0\x01\0\0\0\x01\0\0\0\x16protobuf:dnstap.Dnstap")
        .unwrap();
    assert_eq!(read_frame(stream), Err(2), "START");
}

fn next_has(stream: &mut impl Read, text: &str) -> bool {
    String::from_utf8_lossy(&read_frame(stream).unwrap()).contains(text)
}

#[test]
fn a_collector_outlasts_a_reload_and_one_that_stalls_delays_no_query() {
    let (sandbox, metrics) = (Sandbox::new(), free_address());
    let listener = UnixListener::bind(sandbox.path("tap.sock")).unwrap();
    let upstream = Upstream::answering("192.0.2.1");
    let directives = format!(
        "metadata\nprometheus {metrics}\nforward . {upstream}\n\
         dnstap tap.sock {{\nextra \"<{{name}} {{/forward/upstream}}>\"\n}}"
    );
    let daemon = Daemon::block(&directives).sandbox(sandbox).start();
    let mut stream = listener.accept().unwrap().0;
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    accept(&mut stream);
    daemon.lookup("a.test");
    assert!(next_has(&mut stream, "<a.test. ->"));
    for _ in ["to the upstream", "from the upstream", "to the client"] {
        assert!(next_has(&mut stream, &format!("<a.test. {upstream}>")));
    }

    let large = "x".repeat(50_000);
    daemon.write_block(&format!(
        "prometheus {metrics}\nwhoami\ndnstap tap.sock {{\nidentity {large}\n}}"
    ));
    daemon.signal(Signal::USR1);
    eventually("the reload", || daemon.lookup("b.test").answers.is_empty());
    while !next_has(&mut stream, &large) {}
    for _ in 0..400 {
        assert_eq!(daemon.lookup("c.test").response_code, NoError);
    }
    assert!(
        scrape(metrics).metric("unloop_dnstap_dropped_total", &["to=\"tap.sock\""]) > Some(0.0)
    );
}

#[test]
fn a_tls_collector_is_verified_unless_that_is_skipped() {
    let (authority, stranger) = (Authority::new("ours"), Authority::new("theirs"));
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(authority.issue("127.0.0.1").resolver());
    let config = Arc::new(config);
    for (trusted, option, connects) in
        [(&authority, "", true), (&stranger, "skipverify", true), (&stranger, "", false)]
    {
        let address = free_address();
        let listener = TcpListener::bind(address).unwrap();
        let daemon =
            Daemon::block(&format!("whoami\ndnstap tls://{address} full {{\n{option}\n}}"))
                .file("ca.pem", &trusted.pem())
                .env("SSL_CERT_FILE", "ca.pem")
                .start();
        let socket = listener.accept().unwrap().0;
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
        if connects {
            accept(&mut stream);
            daemon.lookup("secret.test");
            assert!(next_has(&mut stream, "secret"));
        } else {
            assert!(stream.read(&mut [0]).is_err());
            daemon.wait_for_log("UnknownIssuer");
        }
    }
}

#[test]
fn collectors_may_connect_to_listeners() {
    let (authority, plain, encrypted) = (Authority::new("ours"), free_address(), free_address());
    let (server, client) = (authority.issue(SERVER_NAME), authority.issue("collector"));
    let mut daemon = Daemon::block(&format!(
        "whoami\ndnstap listen tap.sock full\ndnstap listen tcp://{plain} full\n\
         dnstap listen tls://{encrypted} full {{\ntls cert.pem key.pem ca.pem\n}}"
    ))
    .file("cert.pem", &server.certificate.pem())
    .file("key.pem", &server.key.serialize_pem())
    .file("ca.pem", &authority.pem())
    .start();
    // The first process leaves its socket behind.
    daemon.wait_for_log("listening on tap.sock");
    daemon.restart();
    eventually("the listeners", || daemon.log_lines("plugin/dnstap: listening").len() == 3);

    trait Stream: Read + Write {}
    impl<T: Read + Write> Stream for T {}
    let mut streams: [Box<dyn Stream>; 4] = [
        Box::new(UnixStream::connect(daemon.sandbox().path("tap.sock")).unwrap()),
        Box::new(TcpStream::connect(plain).unwrap()),
        Box::new(TcpStream::connect(plain).unwrap()),
        Box::new(authority.connect(encrypted, Some(&client))),
    ];
    streams.iter_mut().for_each(accept);
    daemon.lookup("secret.test");
    assert!(streams.iter_mut().all(|stream| next_has(stream, "secret")));
    assert!(authority.connect(encrypted, None).read_exact(&mut [0]).is_err());
}

#[test]
fn mistakes_are_named() {
    let cases = [
        ("dnstap", "usage: dnstap"),
        ("dnstap listen", "usage: dnstap"),
        ("dnstap udp://127.0.0.1:1", "is not a socket"),
        ("dnstap tcp://127.0.0.1", "is not a socket"),
        ("dnstap a full 0", "from 1 to 1024"),
        ("dnstap a full 1 4097", "from 1 to 4096"),
        ("dnstap a {\ntls b c\n}", "is for `dnstap listen`"),
        ("dnstap listen tls://127.0.0.1:1", "needs the option `tls"),
    ];
    for (directive, message) in cases {
        check_block(directive).says(message).expect_code(1);
    }
    check_block("dnstap a ful").says("is not `full`").success();
}
