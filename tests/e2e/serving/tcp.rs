//! DNS over TCP (RFC 7766).

use std::collections::BTreeSet;
use std::io::Write;
use std::net::Shutdown;
use std::thread::sleep;
use std::time::Duration;

use super::*;

#[test]
fn a_slow_query_does_not_hold_up_those_behind_it() {
    let (upstream, gate) = Upstream::gated(ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).start();
    let slow = query("held.test", A);
    let connection = daemon.tcp().send(&slow);

    assert_eq!(connection.ask(&query("quick.test", A)).ips(), [ANSWER]);
    gate.open();
    let reply = connection.receive();
    assert_eq!(reply.id, slow.id);
    assert_eq!(reply.ips(), [ANSWER]);
}

#[test]
fn every_pipelined_query_is_answered_once() {
    let (daemon, _upstream) = caching_daemon();
    let connection = daemon.tcp().connect();
    for id in 0..500 {
        let mut question = query(&format!("n{}.test", id % 200), A);
        question.metadata.id = id;
        connection.send(&question);
    }
    let mut ids = BTreeSet::new();
    for _ in 0..500 {
        let reply = connection.receive();
        assert_eq!(reply.answers[0].name, name(&format!("n{}.test", reply.id % 200)));
        ids.insert(reply.id);
    }
    assert_eq!(ids, (0..500).collect());
}

#[test]
fn a_query_may_arrive_a_byte_at_a_time() {
    let (daemon, _upstream) = caching_daemon();
    let connection = daemon.tcp().connect();
    let packet = query("a.test", A).bytes();
    for byte in [0, packet.len() as u8].into_iter().chain(packet) {
        connection.stream().write_all(&[byte]).unwrap();
        sleep(Duration::from_millis(1));
    }
    assert_eq!(connection.receive().ips(), [ANSWER]);
}

#[test]
fn replies_still_come_after_the_client_closes_its_half() {
    let (upstream, gate) = Upstream::gated(ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).start();
    let connection = daemon.tcp().send(&query("a.held.test", A));
    connection.send(&query("b.held.test", A));
    connection.stream().shutdown(Shutdown::Write).unwrap();

    upstream.wait_for_query("b.held.test");
    gate.open();
    assert_eq!(connection.receive().ips(), [ANSWER]);
    assert_eq!(connection.receive().ips(), [ANSWER]);
    connection.expect_end();
}

#[test]
fn a_client_that_hangs_up_does_not_cancel_anothers_query() {
    let (upstream, gate) = Upstream::gated(ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).start();
    let leaving = daemon.tcp().send(&query("held.test", A));
    upstream.wait_for_query("held.test");
    let staying = daemon.tcp().send(&query("held.test", A));
    staying.ask(&query("quick.test", A));

    drop(leaving);
    gate.open();
    assert_eq!(staying.receive().ips(), [ANSWER]);
}

#[test]
fn the_largest_messages_fit() {
    let upstream = Upstream::new(|request| request.answer_of_size(65_400));
    let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    for _miss_then_hit in 0..2 {
        let question = query("large.test", RecordType::NULL).with_option(65_001, &[0; 60_000]);
        let reply = daemon.tcp().ask_bytes(&question.bytes()).unwrap();
        assert!(reply.len() > 65_000, "{} bytes", reply.len());
    }
}

#[test]
fn a_connection_with_a_query_pending_is_not_idle() {
    let (upstream, gate) = Upstream::gated(ANSWER);
    let directives = format!("timeouts {{\nidle 1s\n}}\nforward . {upstream}");
    let daemon = Daemon::block(&directives).start();
    let waiting = daemon.tcp().send(&query("held.test", A));
    upstream.wait_for_query("held.test");
    let idle = daemon.tcp().connect();
    idle.ask(&query("quick.test", A));

    idle.expect_end();
    gate.open();
    assert_eq!(waiting.receive().ips(), [ANSWER]);
}
