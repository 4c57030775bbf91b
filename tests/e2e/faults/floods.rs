//! More misses than the daemon can keep pending.

use super::*;

/// Few enough for a socket's buffer to hold them all.
const BURST: usize = 64;

/// Asks for new names under `flood.test` until the daemon sheds one, with a hit after each burst.
fn flood_until_shed(daemon: &Daemon, source: impl Fn(usize) -> String) {
    let start = Instant::now();
    let template = query("00000000.flood.test", A).bytes();
    for burst in 0.. {
        assert!(start.elapsed() < PATIENCE, "none of {} misses was shed", burst * BURST);
        let client = daemon.udp().source(&source(burst)).connect();
        for _ in 0..BURST {
            let mut packet = template.clone();
            packet[13..21].copy_from_slice(format!("{:08x}", rand::random::<u32>()).as_bytes());
            client.send_bytes(&packet).unwrap();
        }
        client.send(&query(CACHED, A));
        let replies = std::iter::repeat_with(|| client.receive());
        let failures = replies.take_while(|reply| reply.ips() != [ANSWER]).count();
        // A few might be timeouts, meant for an earlier socket with this port.
        if failures > BURST / 2 {
            return;
        }
    }
}

#[test]
fn hits_flow_through_a_flood_at_a_silent_upstream_and_service_resumes() {
    let (daemon, upstream) = start("", |launch| launch);
    let before = descriptors(&daemon);
    upstream.ignore(Some(""));
    flood_until_shed(&daemon, |burst| format!("127.0.1.{}", 1 + burst % 200));
    assert_eq!(daemon.tcp().lookup(CACHED).ips(), [ANSWER]);

    upstream.ignore(Some("flood"));
    daemon.wait_for_answer("test", ANSWER);
    assert_no_leak(&daemon, before);
    assert_rests(&daemon);
    assert_serves(&daemon);
}

#[test]
fn one_source_cannot_take_every_pending_place() {
    let (daemon, upstream) = start("", |launch| launch);
    upstream.ignore(Some("flood"));
    for _ in 0..5 {
        flood_until_shed(&daemon, |_| NOISY.to_owned());
        assert_serves(&daemon);
    }
}

#[test]
fn a_flood_cannot_use_up_a_small_descriptor_limit() {
    let (daemon, upstream) = start("", |launch| launch.under(&["prlimit", "--nofile=128"]));
    upstream.ignore(Some("flood"));
    let noisy = daemon.udp().source(NOISY).connect();
    // One at a time, so that each would like a socket of its own.
    for _ in 0..300 {
        noisy.send(&query(&fresh_name("flood.test"), A));
        noisy.send(&query(CACHED, A));
        while noisy.receive().ips() != [ANSWER] {}
    }
    assert_serves(&daemon);
}
