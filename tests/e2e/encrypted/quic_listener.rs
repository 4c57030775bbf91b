//! The QUIC of `quic://` listeners.

use std::net::UdpSocket;
use std::time::Duration;

use futures_util::FutureExt;
use quinn::ConnectionError;

use super::authority::{Authority, SERVER_NAME};
use super::stream_clients::{Scheme, StreamClient, finish, question};
use crate::support::*;

fn connect(authority: &Authority, daemon: &Daemon) -> (StreamClient, quinn::Connection) {
    match Scheme::Quic.connect(authority, daemon.address).unwrap() {
        StreamClient::Quic(connection) => (StreamClient::Quic(connection.clone()), connection),
        StreamClient::Https(_) => unreachable!(),
    }
}

#[test]
fn a_protocol_error_closes_the_connection_and_names_its_cause() {
    let (authority, metrics) = (Authority::new("a"), free_address());
    let directives = format!("prometheus {metrics}\ntimeouts {{\nread 3s\nidle 5m\n}}\nwhoami");
    let daemon = Scheme::Quic.daemon(&authority, &directives).start();
    let good = question("a.test", A);
    let keepalive = b"\0\0\x29\x04\xd0\0\0\0\0\0\x04\0\x0b\0\0";
    let cases = [
        (framed(&[&[0, 1], &good[2..]].concat()), true, "ID is not 0"),
        (framed(&[&good[..11], &[1], &good[12..], keepalive].concat()), true, "keepalive"),
        (framed(&good[..15]), true, "not a well-formed query"),
        (framed(&good).repeat(2), true, "more than one query"),
        (framed(&good)[..9].to_vec(), true, "ended within"),
        (framed(&good)[..9].to_vec(), false, "took too long"),
    ];
    for (bytes, is_finished, cause) in &cases {
        let (_, connection) = connect(&authority, &daemon);
        let closed = finish(async {
            let (mut send, _receive) = connection.open_bi().await.unwrap();
            send.write_all(bytes).await.unwrap();
            if *is_finished {
                let _ = send.finish();
            }
            connection.closed().await
        });
        let is_right = matches!(&closed, ConnectionError::ApplicationClosed(it) if it.error_code == 2u8.into());
        assert!(is_right && closed.to_string().contains(cause), "{cause}: {closed}");
    }
    let count = scrape(metrics).metric("coredns_dns_quic_responses_total", &["status=\"0x2\""]);
    assert_eq!(count, Some(cases.len() as f64));
}

#[test]
fn other_datagrams_do_no_harm() {
    let authority = Authority::new("a");
    let daemon = Scheme::Quic.daemon(&authority, "whoami").start();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for packet in [vec![], question("a.test", A), vec![0xc0; 1200], vec![0x40; 9000]] {
        socket.send_to(&packet, daemon.address).unwrap();
    }
    connect(&authority, &daemon).0.lookup("a.test").unwrap();
}

#[test]
fn unfinished_handshakes_make_newcomers_prove_their_address() {
    let authority = Authority::new("a");
    let daemon = Scheme::Quic.daemon(&authority, "timeouts {\nread 5m\n}\nwhoami").start();
    let mut tls = authority.client_config(None);
    tls.alpn_protocols = vec![b"doq".into()];
    let tls = quinn::crypto::rustls::QuicClientConfig::try_from(tls).unwrap();
    let config = quinn::ClientConfig::new(std::sync::Arc::new(tls));
    // Each handshake's first packet goes by way of a socket that passes no reply back.
    let mut is_retry = (0..20).map(|_| {
        let relay = UdpSocket::bind("127.0.0.1:0").unwrap();
        relay.set_read_timeout(Some(TIMEOUT)).unwrap();
        let _connecting = finish(async {
            let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
            Some(
                endpoint
                    .connect_with(config.clone(), relay.local_addr().unwrap(), SERVER_NAME)
                    .unwrap(),
            )
        });
        let mut packet = [0; 2000];
        let length = relay.recv(&mut packet).unwrap();
        relay.send_to(&packet[..length], daemon.address).unwrap();
        while relay.recv_from(&mut packet).unwrap().1 != daemon.address {}
        packet[0] & 0xb0 == 0xb0
    });
    assert_eq!(is_retry.position(|it| it), Some(16));
    connect(&authority, &daemon).0.lookup("a.test").unwrap();
}

#[test]
fn max_streams_and_worker_pool_size_hold_queries_back() {
    let (authority, (upstream, gate)) = (Authority::new("a"), Upstream::gated("192.0.2.1"));
    let quic = "quic {\nmax_streams 3\nworker_pool_size 2\n}\ntimeouts {\nread 5m\nidle 5m\n}";
    let directives = format!("{quic}\nforward . {upstream} {{\nread_timeout 1m\n}}");
    let daemon = Scheme::Quic.daemon(&authority, &directives).start();

    let (_, stalled) = connect(&authority, &daemon);
    let mut streams = [(); 3].map(|()| finish(stalled.open_bi()).unwrap());
    streams.iter_mut().for_each(|(send, _)| finish(send.write_all(&[0])).unwrap());
    assert!(stalled.open_bi().now_or_never().is_none());

    let (client, _) = connect(&authority, &daemon);
    let names = ["a.held.test", "b.held.test", "c.held.test"];
    let pending = names.map(|name| client.start(question(name, A)));
    let forwarded = || names.iter().filter(|name| upstream.count(name) > 0).count();
    eventually("two queries", || forwarded() == 2);
    throughout(Duration::from_millis(300), || assert_eq!(forwarded(), 2));
    gate.open();
    for reply in pending {
        assert_eq!(finish(reply).unwrap().unwrap().ips(), ["192.0.2.1"]);
    }
}

#[test]
fn a_cancelled_query_frees_its_stream() {
    let (authority, (upstream, gate)) = (Authority::new("a"), Upstream::gated("192.0.2.1"));
    let directives =
        format!("quic {{\nmax_streams 1\n}}\nforward . {upstream} {{\nread_timeout 1m\n}}");
    let daemon = Scheme::Quic.daemon(&authority, &directives).start();
    let (client, _) = connect(&authority, &daemon);
    let cancelled = client.start(question("held.test", A));
    upstream.wait_for_query("held.test");
    cancelled.abort();
    let next = client.start(question("b.test", A));
    upstream.wait_for_query("b.test");
    gate.open();
    assert_eq!(finish(next).unwrap().unwrap().queries[0].name, name("b.test"));
}
