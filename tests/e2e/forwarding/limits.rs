//! Bounds on waiting, on attempts, on concurrency and on the packet rate.

use std::time::{Duration, Instant};

use super::*;

#[test]
fn a_silent_upstream_ends_in_servfail_after_a_bounded_number_of_attempts() {
    let upstream = Upstream::silent();
    let daemon = forwarding(&[&upstream], "read_timeout 100ms");
    for client in [daemon.udp(), daemon.tcp()] {
        let name = fresh_name("test");
        assert_eq!(client.lookup(&name).response_code, ServFail);
        let line = daemon.wait_for_log(&format!("[ERROR] plugin/errors: 2 {name}. A: "));
        assert!(line.contains("timeout") && line.contains(&upstream.to_string()), "{line}");
        assert!(upstream.count(&name) <= 2, "{} attempts", upstream.count(&name));
    }
}

#[test]
fn max_connect_attempts_caps_the_upstreams_that_are_tried() {
    let working = Upstream::answering(SECOND);
    for (attempts, expected) in [(2, ServFail), (3, NoError), (0, NoError)] {
        let options = format!("policy sequential; max_fails 0; max_connect_attempts {attempts}");
        let daemon = forwarding(&[&free_address(), &free_address(), &working], &options);
        assert_eq!(daemon.lookup("a.test").response_code, expected, "with {attempts}");
    }
}

#[test]
fn max_concurrent_refuses_the_excess_while_hits_go_on() {
    let (upstream, gate) = Upstream::gated(FIRST);
    let forward = stanza(&[&upstream], "max_concurrent 3; read_timeout 1m");
    let daemon = Daemon::block(&format!("errors\ncache\n{forward}")).start();
    daemon.lookup("cached.test");
    let pending = [(); 3].map(|()| {
        let name = fresh_name("held.test");
        let client = daemon.udp().send(&query(&name, A));
        upstream.wait_for_query(&name);
        client
    });

    assert_eq!(daemon.lookup("excess.test").response_code, Refused);
    assert_eq!(daemon.lookup("cached.test").ips(), [FIRST]);
    gate.open();
    daemon.wait_for_log("concurrent queries exceeded maximum 3");
    for client in pending {
        assert_eq!(client.receive().ips(), [FIRST]);
    }
    assert_eq!(daemon.lookup("excess.test").ips(), [FIRST]);
}

#[test]
fn failed_queries_release_their_permit() {
    let daemon = forwarding(&[&free_address()], "max_concurrent 2");
    for _ in 0..10 {
        assert_eq!(daemon.lookup(&fresh_name("test")).response_code, ServFail);
    }
}

#[test]
fn max_qps_counts_queries_retries_and_probes() {
    let upstream = Upstream::silent();
    let start = Instant::now();
    let daemon = forwarding(&[&upstream], "max_qps 20; read_timeout 100ms");
    let client = daemon.udp().connect();
    throughout(Duration::from_secs(1), || {
        for _ in 0..10 {
            // The duplicate triggers loop probes.
            let question = query(&fresh_name("test"), A);
            client.send(&question);
            client.send(&question);
        }
    });
    let sent = upstream.traffic().len() as f64;
    let allowed = 20.0 * (start.elapsed().as_secs_f64() + 1.0);
    assert!(sent > 0.0 && sent <= allowed, "{sent} packets, {allowed} allowed");

    upstream.script(|request| request.answer(FIRST, 300));
    daemon.wait_for_answer("test", FIRST);
}

#[test]
fn every_query_over_max_qps_still_gets_a_reply() {
    let upstream = Upstream::answering(FIRST);
    let daemon = forwarding(&[&upstream], "max_qps 50");
    let client = daemon.udp().connect();
    (0..100).for_each(|_| client.send(&query(&fresh_name("test"), A)));
    let answered = (0..100).filter(|_| client.receive().ips() == [FIRST]).count();
    assert!(answered > 0);
    assert_eq!(daemon.upstream_row(".", &upstream)["state"], "healthy");
}

#[test]
fn probes_of_many_zones_leave_most_of_max_qps_to_clients() {
    let upstream = Upstream::answering(FIRST);
    let zones: String = (0..1000).map(|n| format!("forward zone-{n}.test {upstream}\n")).collect();
    let start = Instant::now();
    let daemon = Daemon::block(&stanza(&[&upstream], "max_qps 50")).override_file(&zones).start();
    eventually("probes", || {
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [FIRST]);
        upstream.probes().len() >= 20
    });
    let (probes, allowed) = (upstream.probes().len(), 5.0 + 12.5 * start.elapsed().as_secs_f64());
    assert!(probes as f64 <= allowed, "{probes} probes, {allowed} allowed");
}

#[test]
fn names_shaped_like_probes_have_a_max_concurrent_of_their_own() {
    let upstream = Upstream::new(|request| {
        (!request.is_under("silent.test")).then(|| request.answer(FIRST, 300))
    });
    let daemon = forwarding(&[&upstream], "max_concurrent 2");
    let client = daemon.udp().connect();
    for number in 0..3 {
        client.send(&query(&format!("unloop-{number:024x}.silent.test"), A));
    }
    // REFUSED would tell a real probe's sender that there is no loop.
    assert_eq!(client.receive().response_code, ServFail);
    daemon.wait_for_log("concurrent queries exceeded maximum 2");
    assert_eq!(daemon.lookup("other.test").ips(), [FIRST]);
    assert_eq!(upstream.matching(|request| request.is_under("silent.test")).len(), 2);
}
