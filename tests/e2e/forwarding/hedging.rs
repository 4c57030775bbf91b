//! Not waiting for an upstream that is silent or slow.
//!
//! These tests set a `read_timeout` beyond the client's patience, so only a hedge can pass them.

use std::sync::atomic::AtomicUsize;

use super::*;

const IN_ORDER: &str = "policy sequential; read_timeout 60s";

#[test]
fn a_silent_first_upstream_costs_no_timeout() {
    let (silent, working) = (Upstream::silent(), Upstream::answering(SECOND));
    let daemon = forwarding(&[&silent, &working], IN_ORDER);
    assert_eq!(daemon.lookup("udp.test").ips(), [SECOND]);
    assert_eq!(daemon.tcp().lookup("tcp.test").ips(), [SECOND]);
}

#[test]
fn afterwards_the_silent_upstream_is_not_asked_first() {
    let (silent, working) = (Upstream::silent(), Upstream::answering(SECOND));
    let daemon = forwarding(&[&silent, &working], "policy sequential");
    eventually("a query that skips it", || {
        let name = fresh_name("test");
        assert_eq!(daemon.lookup(&name).ips(), [SECOND]);
        silent.count(&name) == 0
    });
}

#[test]
fn the_only_upstream_is_asked_again_from_a_new_port() {
    let seen = AtomicUsize::new(0);
    let lossy = Upstream::new(move |request| {
        let is_lost = request.is_query() && seen.fetch_add(1, Ordering::SeqCst) == 0;
        (!is_lost).then(|| request.answer(FIRST, 300))
    });
    assert_eq!(forwarding(&[&lossy], IN_ORDER).lookup("a.test").ips(), [FIRST]);
    let attempts = lossy.queries();
    assert_ne!(attempts[0].peer, attempts[1].peer);
}

#[test]
fn the_first_reply_still_counts_after_the_next_upstream_was_asked() {
    let ((slow, gate), silent) = (Upstream::gated(FIRST), Upstream::silent());
    let daemon = forwarding(&[&slow, &silent], IN_ORDER);
    let client = daemon.udp().send(&query("held.test", A));
    silent.wait_for_query("held.test");
    gate.open();
    assert_eq!(client.receive().ips(), [FIRST]);
}

#[test]
fn losing_the_race_is_not_a_failure() {
    let ((slow, gate), quick) = (Upstream::gated(FIRST), Upstream::answering(SECOND));
    let daemon = forwarding(&[&slow, &quick], IN_ORDER);
    for _ in 0..4 {
        assert_eq!(daemon.lookup(&fresh_name("held.test")).ips(), [SECOND]);
    }
    assert_eq!(daemon.upstream_row(".", &slow)["state"], "healthy");
    daemon.wait_for_answer("test", FIRST);
    gate.open();
}

#[test]
fn a_later_upstreams_denial_does_not_beat_an_earlier_one_that_is_pending() {
    let ((private, gate), public) = (Upstream::gated(FIRST), Upstream::new(as_named));
    let daemon = forwarding(&[&private, &public], IN_ORDER);
    let clients = ["nxdomain.held.test", "nodata.held.test"].map(|name| {
        let client = daemon.udp().send(&query(name, A));
        public.wait_for_query(name);
        client
    });
    // By the time this has been hedged and answered, both denials have arrived.
    assert_eq!(daemon.lookup("answer.held.test").response_code, NoError);
    gate.open();
    for client in clients {
        assert_eq!(client.receive().ips(), [FIRST]);
    }
}

#[test]
fn the_denial_is_used_once_the_earlier_upstream_times_out() {
    let (silent, denying) = (Upstream::silent(), Upstream::new(as_named));
    let daemon = forwarding(&[&silent, &denying], "policy sequential; read_timeout 700ms");
    assert_eq!(daemon.lookup("nxdomain.test").response_code, NXDomain);
}

#[test]
fn a_refusal_moves_on_to_the_next_upstream() {
    let working = Upstream::answering(SECOND);
    let daemon = forwarding(&[&free_address(), &free_address(), &working], IN_ORDER);
    assert_eq!(daemon.lookup("udp.test").ips(), [SECOND]);
    assert_eq!(daemon.tcp().lookup("tcp.test").ips(), [SECOND]);
}

#[test]
fn a_refusal_from_the_only_upstream_is_reported_as_one() {
    let daemon = forwarding(&[&free_address()], IN_ORDER);
    let reply = daemon.lookup("a.test");
    assert_eq!((reply.response_code, reply.recursion_available), (ServFail, true));
    let line = daemon.wait_for_log("[ERROR] plugin/errors: 2 a.test. A: ");
    assert!(line.contains("refused"), "{line}");
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn an_upstream_without_a_route_or_an_interface_is_passed_over() {
    in_namespace(|| {
        let working = Upstream::answering(SECOND);
        let daemon = forwarding(&[&"10.200.0.1", &"fe80::1%absent0", &working], IN_ORDER);
        assert_eq!(daemon.lookup("udp.test").ips(), [SECOND]);
        assert_eq!(daemon.tcp().lookup("tcp.test").ips(), [SECOND]);
    });
}
