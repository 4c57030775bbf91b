//! The HTTP of `https://` listeners.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use data_encoding::BASE64URL_NOPAD;

use super::authority::Authority;
use super::stream_clients::{Scheme, question};
use crate::support::*;

fn plain(directives: &str) -> Daemon {
    Daemon::corefile(&format!("https://.:@port {{\nbind 127.0.0.1\n{directives}\n}}")).start()
}

/// All that the server sends until it closes the connection.
fn exchange(server: SocketAddr, request: &[u8]) -> String {
    let mut stream = TcpStream::connect(server).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let (_, mut response) = (stream.write_all(request), Vec::new());
    if let Err(error) = stream.read_to_end(&mut response) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&response).into_owned()
}

fn request(line: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("{line} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

fn get(query: &[u8]) -> String {
    format!("GET /dns-query?x=y&dns={}", BASE64URL_NOPAD.encode(query))
}

#[test]
fn a_reply_may_be_kept_for_its_lowest_ttl() {
    let upstream = Upstream::new(|request| match request.name().split('.').next().unwrap() {
        "short" => request.answer("192.0.2.1", 42),
        "long" => request.answer("192.0.2.1", 86_400),
        "absent" => request.deny(NXDomain, 17),
        _ => request.reply(ServFail),
    });
    let daemon = plain(&format!("forward . {upstream}"));
    daemon.wait_for_log("serves plain HTTP");
    for (name, age) in [("short", 42), ("long", 3600), ("absent", 17), ("failing", 5)] {
        let query = question(&format!("{name}.test"), A);
        for request in [request(&get(&query), b""), request("POST /dns-query", &query)] {
            let response = exchange(daemon.address, &request);
            for part in [
                "HTTP/1.1 200 ",
                "application/dns-message\r\n",
                &format!("max-age={age}\r\n"),
                name,
            ] {
                assert!(response.contains(part), "no {part:?} in {response:?}");
            }
        }
    }
}

#[test]
fn bad_requests_get_their_status() {
    let metrics = free_address();
    let daemon = plain(&format!("prometheus {metrics}\nacl {{\ndrop type TXT\n}}\nwhoami"));
    let good = question("a.test", A);
    let with_flags = |flags: u8| [&good[..2], &[flags], &good[3..]].concat();
    let (response, update) = (with_flags(0x80), with_flags(5 << 3));
    for (status, line, body) in [
        (404, "POST /", &good[..]),
        (400, "PUT /dns-query", &good),
        (400, "GET /dns-query", b""),
        (400, "GET /dns-query?dns=!!", b""),
        (400, &format!("{}&dns=AA", get(&good)), b""),
        (400, "POST /dns-query", b""),
        (400, "POST /dns-query", &good[..15]),
        (400, "POST /dns-query", &response),
        (400, "POST /dns-query", &update),
        (400, "POST /dns-query", &[&good[..], &vec![0; 65_536 - good.len()]].concat()),
        (500, "POST /dns-query", &question("a.test", TXT)),
    ] {
        let response = exchange(daemon.address, &request(line, body));
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{line}: {response:?}");
    }
    let count = scrape(metrics).metric("coredns_dns_https_responses_total", &["status=\"400\""]);
    assert_eq!(count, Some(9.0));
    assert!(!exchange(daemon.address, &framed(&good)).contains(" 200 "));
    assert!(!exchange(daemon.address, &request(&get(&[0; 30_000]), b"")).contains(" 200 "));
}

#[test]
fn an_unfinished_request_meets_the_read_timeout() {
    let daemon = plain("timeouts {\nread 1s\nidle 5m\n}\nwhoami");
    let whole = request("POST /dns-query", &question("a.test", A));
    for length in [0, 10, whole.len() - 1] {
        assert_eq!(exchange(daemon.address, &whole[..length]), "");
    }
}

#[test]
fn http1_keeps_its_connection_over_tls() {
    let authority = Authority::new("a");
    let daemon = Scheme::Https.daemon(&authority, "whoami").start();
    let (line, mut stream) = (get(&question("a.test", A)), authority.connect(daemon.address, None));
    stream
        .write_all(&[format!("{line} HTTP/1.1\r\n\r\n").as_bytes(), &request(&line, b"")].concat())
        .unwrap();
    let mut responses = Vec::new();
    stream.read_to_end(&mut responses).unwrap();
    assert_eq!(String::from_utf8_lossy(&responses).matches("HTTP/1.1 200 ").count(), 2);
}

#[test]
fn max_connections_closes_the_oldest_of_the_busiest_client() {
    let authority = Authority::new("a");
    let directives = "https {\nmax_connections 3\n}\ntimeouts {\nidle 5m\n}\nwhoami";
    let daemon = Scheme::Https.daemon(&authority, directives).start();
    let clients = ["127.0.0.1", "127.0.0.2", "127.0.0.2", "127.0.0.3"].map(|source| {
        Scheme::Https.connect_from(source, &authority, None, daemon.address).unwrap()
    });
    eventually("one to be closed", || clients[1].is_closed());
    assert_eq!(clients.map(|it| it.lookup("a.test").is_ok()), [true, false, true, true]);
}
