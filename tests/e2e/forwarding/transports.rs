//! What goes upstream, and over what.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use super::Protocol::{Tcp, Udp};
use super::*;

/// Has 60 addresses for every name, and sets TC over UDP instead of sending them.
fn truncating(request: &Request) -> Message {
    let mut reply = request.answer_many(60);
    if request.protocol == Udp {
        reply.answers.truncate(1);
        reply.metadata.truncation = true;
    }
    reply
}

/// Asks for a new name, and gives the request that reached the upstream.
fn forwarded(client: Client, upstream: &Upstream) -> Request {
    let name = fresh_name("test");
    assert_eq!(client.lookup(&name).response_code, NoError);
    upstream.wait_for_query(&name)
}

#[test]
fn the_transport_is_the_clients_unless_an_option_says_otherwise() {
    let upstream = Upstream::answering(FIRST);
    let cases = [
        ("", [Udp, Tcp]),
        ("force_tcp", [Tcp, Tcp]),
        ("prefer_udp", [Udp, Udp]),
        ("force_tcp; prefer_udp", [Tcp, Tcp]),
    ];
    for (options, expected) in cases {
        let daemon = forwarding(&[&upstream], options);
        let used = [daemon.udp(), daemon.tcp()].map(|client| forwarded(client, &upstream).protocol);
        assert_eq!(used, expected, "with {options:?}");
    }
}

#[test]
fn a_truncated_reply_is_fetched_again_over_tcp_and_fitted() {
    let upstream = Upstream::new(truncating);
    let daemon = forwarding(&[&upstream], "prefer_udp");
    for client in [daemon.udp(), daemon.tcp()] {
        let reply = client.lookup("large.test");
        assert_eq!((reply.answers.len(), reply.truncation), (60, false));
    }
    let reply = daemon.ask(&query("large.test", A));
    assert_eq!((reply.answers.len(), reply.truncation), (30, true));
}

#[test]
fn if_tcp_fails_the_truncated_reply_is_passed_on_and_not_cached() {
    let upstream = Upstream::new(|request| match request.protocol {
        Udp => truncating(request).into(),
        Tcp => Reply::HangUp,
    });
    let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    let reply = daemon.lookup("large.test");
    assert_eq!((reply.response_code, reply.truncation), (NoError, true));

    upstream.script(truncating);
    assert_eq!(daemon.lookup("large.test").answers.len(), 60);
}

#[test]
fn a_truncated_reply_that_ends_inside_a_record_still_leads_to_tcp() {
    let upstream = Upstream::new(|request| {
        let mut bytes = truncating(request).bytes();
        if request.protocol == Udp {
            bytes.truncate(bytes.len() - 14);
        }
        Reply::Packets(vec![bytes])
    });
    assert_eq!(forwarding(&[&upstream], "").lookup("large.test").answers.len(), 60);
}

#[test]
fn a_datagram_far_larger_than_was_asked_for_is_not_a_failure() {
    let upstream = Upstream::new(|request| request.answer_of_size(20_000));
    let daemon = forwarding(&[&upstream], "prefer_udp");
    let reply = daemon.ask(&query("large.test", TXT));
    assert_eq!((reply.response_code, reply.truncation), (NoError, true));
    assert_eq!(daemon.tcp().ask(&query("large.test", TXT)).answers.len(), 1);
}

#[test]
fn only_the_id_of_a_query_and_its_reply_is_changed() {
    let script = |request: &Request| {
        let mut reply = reply_by_name(request).with_option(15, b"\0\x03from upstream");
        reply.metadata.authoritative = true;
        reply
    };
    let upstream = Upstream::new(script);
    let daemon = forwarding(&[&upstream], "");
    let mut question = query("Alias.Test", A).with_dnssec_ok().with_option(65_001, b"private");
    question.metadata.checking_disabled = true;

    let reply = daemon.udp().ask_bytes(&question.bytes()).unwrap();
    let request = upstream.wait_for_query("alias.test");
    assert_eq!(request.bytes[2..], question.bytes()[2..]);
    assert_eq!(reply[2..], script(&request).bytes()[2..]);

    daemon.ask(&query("plain.test", A));
    assert!(upstream.wait_for_query("plain.test").message.edns.is_none());
}

#[test]
fn ids_and_source_ports_cannot_be_predicted() {
    let upstream = Upstream::answering(FIRST);
    let daemon = forwarding(&[&upstream], "");
    let client = daemon.udp().connect();
    for _ in 0..100 {
        let mut question = query(&fresh_name("test"), A);
        question.metadata.id = 7;
        client.ask(&question);
    }
    let (ids, ports): (Vec<_>, Vec<_>) =
        upstream.queries().iter().map(|request| (request.message.id, request.peer.port())).unzip();
    for values in [ids, ports] {
        let steps: HashSet<_> =
            values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
        assert!(steps.len() > 90, "{values:?}");
    }
}

#[test]
fn source_address_applies_to_queries_and_probes() {
    let upstream = Upstream::answering(FIRST);
    let daemon = forwarding(&[&upstream], "source_address 127.0.0.7");
    forwarded(daemon.udp(), &upstream);
    forwarded(daemon.tcp(), &upstream);
    eventually("a probe", || !upstream.probes().is_empty());
    for request in upstream.traffic() {
        assert_eq!(request.peer.ip().to_string(), "127.0.0.7", "{}", request.name());
    }
}

#[test]
fn a_host_name_is_looked_up_at_the_resolver() {
    let (resolver, upstream) = (Upstream::answering("127.0.0.1"), Upstream::answering(FIRST));
    let by_name = format!("dns.corp.test:{}", upstream.address.port());
    forwarding(&[&by_name], &format!("resolver {resolver}")).wait_for_answer("test", FIRST);
    assert!(resolver.count("dns.corp.test") > 0);
}

/// How many connections 12 queries take, one after another with a pause between them.
fn connections_used(options: &str, pause: Duration) -> usize {
    let upstream = Upstream::answering(FIRST);
    let daemon = Daemon::block(&stanza(&[&upstream], options)).workers(1).start();
    let client = daemon.tcp();
    let peers = (0..12).map(|_| forwarded(client, &upstream).peer).inspect(|_| sleep(pause));
    peers.collect::<HashSet<_>>().len()
}

#[test]
fn tcp_connections_are_reused() {
    assert!(connections_used("max_idle_conns 1", Duration::ZERO) < 6);
}

#[test]
fn expire_ends_an_idle_connection() {
    assert!(connections_used("expire 5ms", Duration::from_millis(30)) > 6);
}

#[test]
fn max_age_ends_a_busy_connection() {
    assert!(connections_used("expire 100ms; max_age 100ms", Duration::from_millis(30)) > 2);
}

#[test]
fn a_reused_connection_that_closes_is_not_a_failure() {
    let used = parking_lot::Mutex::new(HashSet::new());
    let upstream = Upstream::new(move |request| {
        let is_reused = request.is_query() && !used.lock().insert(request.peer);
        if is_reused { Reply::HangUp } else { request.answer(FIRST, 300).into() }
    });
    let daemon = forwarding(&[&upstream], "force_tcp; max_connect_attempts 1");
    for _ in 0..10 {
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [FIRST]);
    }
}
