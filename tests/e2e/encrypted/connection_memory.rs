//! TLS clients that make the daemon hold many bytes inside the TLS library.

use std::io::Write;
use std::net::SocketAddr;

use super::authority::Authority;
use super::listeners::{ask, listener_with, metrics_over_tls};
use crate::support::*;

const NOISY: &str = "127.0.0.66";
const WARNING: &str = "client connections hold over";
const RECORD_LEN: u16 = 15_000;

/// Sends 60,000 bytes of a ClientHello that claims to be longer.
fn send_unfinished_handshake(server: SocketAddr) -> Connection {
    let mut hello = vec![0; 4 * usize::from(RECORD_LEN)];
    hello[..4].copy_from_slice(&[1, 0, 0xff, 0]);
    let connection = Client::tcp(server).source(NOISY).connect();
    for part in hello.chunks(RECORD_LEN.into()) {
        let record = [&[22, 3, 1][..], &RECORD_LEN.to_be_bytes(), part].concat();
        // The daemon may already have closed it.
        let _ = connection.stream().write_all(&record);
    }
    connection
}

#[test]
fn unfinished_handshakes_are_bounded_in_bytes() {
    let authority = Authority::new("trusted");
    let daemon = listener_with(&authority, "", "timeouts {\nread 5m\n}").start();
    let connections: Vec<_> = (0..500).map(|_| send_unfinished_handshake(daemon.address)).collect();
    assert!(daemon.wait_for_log(WARNING).contains(NOISY));
    eventually("some to be closed", || {
        connections.iter().filter(|one| one.is_open()).count() < (24 << 20) / 60_000
    });
    ask(&authority, daemon.address, None).unwrap();
}

#[test]
fn unfinished_handshakes_for_metrics_are_bounded_in_bytes() {
    let (authority, address) = (Authority::new("trusted"), free_address());
    let daemon = metrics_over_tls(&authority, address, "").start();
    let _crowd: Vec<_> = (0..30).map(|_| send_unfinished_handshake(address)).collect();
    assert!(daemon.wait_for_log(WARNING).contains(NOISY));
    let mut scraper = authority.connect(address, None);
    scraper.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(scraper).unwrap().contains("coredns_build_info"));
}

#[test]
fn a_client_that_reads_late_gets_all_its_large_replies() {
    let authority = Authority::new("trusted");
    let upstream = Upstream::new(|request| request.answer_of_size(65_000));
    let directives =
        format!("timeouts {{\nwrite 5m\n}}\ncache\nforward . {upstream} {{\nread_timeout 1m\n}}");
    let daemon = listener_with(&authority, "", &directives).start();
    let question = query("large.test", RecordType::NULL).bytes();
    let mut stream = authority.connect(daemon.address, None);
    stream.write_all(&framed(&question).repeat(400)).unwrap();
    for _ in 0..400 {
        let reply = read_framed(&mut stream).unwrap();
        assert!(reply.len() > 65_000 && reply[..2] == question[..2]);
    }
}
