//! More misses than the daemon can keep pending.

use std::collections::HashSet;
use std::net::SocketAddr;

use super::*;

/// Few enough for a socket's buffer to hold them all.
const BURST: usize = 40;
/// Over one batch, and still within a buffer.
const LONG_BURST: usize = 100;
const MAX_BURSTS: usize = 500;

/// A daemon at which a flood stays pending, however slow the machine.
struct Fixture {
    daemon: Daemon,
    upstream: Upstream,
    metrics: SocketAddr,
}

impl Fixture {
    fn start() -> Self {
        let (upstream, metrics) = (Upstream::answering(ANSWER), free_address());
        let forward = format!("forward . {upstream} {{\nread_timeout 5m\n}}");
        let daemon = Daemon::block(&format!("prometheus {metrics}\ncache\n{forward}")).start();
        assert_eq!(daemon.lookup(CACHED).ips(), [ANSWER]);
        Self { daemon, upstream, metrics }
    }

    fn shed(&self) -> f64 {
        let page = scrape(self.metrics);
        page.metric("unloop_shed_queries_total", &[]).unwrap()
    }

    /// Asks for new names under `flood.test`, with a hit after each burst, until many are shed.
    fn flood(&self, source: impl Fn(usize) -> String) {
        // Large queries take more room each, so fewer are needed.
        let mut packet = query("00000000.flood.test", A).with_option(65_001, &[0; 1000]).bytes();
        let enough = self.shed() + 5.0 * BURST as f64;
        for burst in 0..MAX_BURSTS {
            let client = self.daemon.udp().source(&source(burst)).connect();
            for _ in 0..BURST {
                packet[13..21].copy_from_slice(format!("{:08x}", rand::random::<u32>()).as_bytes());
                client.send_bytes(&packet).unwrap();
            }
            client.send(&query(CACHED, A));
            let replies = std::iter::repeat_with(|| client.receive());
            for reply in replies.take_while(|reply| reply.ips() != [ANSWER]) {
                assert_eq!(reply.response_code, Refused);
            }
            if burst % 5 == 0 && self.shed() >= enough {
                return;
            }
        }
        panic!("{} misses were all kept pending", MAX_BURSTS * BURST);
    }
}

#[test]
fn hits_flow_through_a_flood_at_a_silent_upstream_and_service_resumes() {
    let fixture = Fixture::start();
    fixture.upstream.ignore(Some(""));
    fixture.flood(|burst| format!("127.0.1.{}", 1 + burst % 200));
    assert_eq!(fixture.daemon.tcp().lookup(CACHED).ips(), [ANSWER]);
    assert_idle(&fixture.daemon);

    // The flood's queries are still pending, and must not keep new ones out.
    fixture.upstream.ignore(Some("flood"));
    assert_serves(&fixture.daemon);
}

#[test]
fn one_source_cannot_fill_the_pending_table() {
    let fixture = Fixture::start();
    fixture.upstream.ignore(Some("flood"));
    fixture.flood(|_| NOISY.to_owned());
    assert_idle(&fixture.daemon);

    let (shed, gate) = (fixture.shed(), Gate::default());
    let held = gate.clone();
    fixture.upstream.script(move |request| {
        held.wait();
        request.answer(ANSWER, 300)
    });
    let names: Vec<_> = (0..100).map(|_| fresh_name("test")).collect();
    let clients: Vec<_> = names.iter().map(|it| fixture.daemon.udp().send(&query(it, A))).collect();
    names.iter().for_each(|name| drop(fixture.upstream.wait_for_query(name)));
    gate.open();
    clients.iter().for_each(|client| assert_eq!(client.receive().ips(), [ANSWER]));
    assert_eq!(fixture.shed(), shed, "there was no room left");
}

#[test]
fn a_flood_cannot_use_up_a_small_descriptor_limit() {
    let upstream = Upstream::answering(ANSWER);
    let directives = format!("cache\nforward . {upstream} {{\nread_timeout 5m\n}}");
    let daemon = Daemon::block(&directives).under(&["prlimit", "--nofile=80"]).start();
    daemon.lookup(CACHED);
    upstream.ignore(Some("flood"));
    let noisy = daemon.udp().source(NOISY).connect();
    // Slowly, so that each query would get a new upstream socket.
    for _ in 0..75 {
        noisy.send(&query(&fresh_name("flood.test"), A));
        sleep(Duration::from_millis(22));
    }
    assert_serves(&daemon);
}

#[test]
fn a_flood_that_times_out_leaves_nothing_behind() {
    let (daemon, upstream) = start("cancel 300ms", |builder| builder);
    let before = daemon.descriptors();
    upstream.ignore(Some("flood"));
    let noisy = daemon.udp().source(NOISY).connect();
    for _ in 0..3 {
        (0..100).for_each(|_| noisy.send(&query(&fresh_name("flood.test"), A)));
        (0..100).for_each(|_| assert_eq!(noisy.receive().response_code, ServFail));
    }
    assert_no_leak(&daemon, before);
    daemon.wait_for_answer("test", ANSWER);
}

/// Asks for so many new names while the daemon is stopped that it finds them in full batches.
fn assert_a_burst_is_answered(daemon: &Daemon) {
    let client = daemon.udp().connect();
    daemon.signal(Signal::STOP);
    let zones = ["test", "longer.test", "longer.still.test"].iter().cycle().take(LONG_BURST);
    let mut names: HashSet<_> = zones.map(|zone| fresh_name(zone)).collect();
    names.iter().for_each(|name| client.send(&query(name, A)));
    daemon.signal(Signal::CONT);
    for _ in 0..LONG_BURST {
        let reply = client.receive();
        assert_eq!(reply.ips(), [ANSWER]);
        assert!(names.remove(reply.answers[0].name.to_string().trim_end_matches('.')), "{reply}");
    }
}

#[test]
fn a_burst_of_misses_is_answered_and_so_are_lone_queries_after_it() {
    let (daemon, _upstream) = start("", |builder| builder.workers(1));
    for _ in 0..3 {
        assert_a_burst_is_answered(&daemon);
        assert_serves(&daemon);
    }
    assert_idle(&daemon);
}

#[test]
#[ignore = "needs root and nftables"]
fn a_filter_that_drops_udp_segmentation_loses_no_query_and_turns_it_off() {
    // The sender is told of a drop on the way out, and so needs no second attempt.
    in_namespace(|| {
        for (hook, attempts) in [("output", 1), ("input", 2)] {
            let upstream = Upstream::answering(ANSWER);
            let forward = format!("forward . {upstream} {{\nmax_connect_attempts {attempts}\n}}");
            let daemon = Daemon::block(&forward).workers(1).start();
            let rule =
                format!("udp dport {} meta length > 150 counter drop", upstream.address.port());
            let chain = format!("chain c {{ type filter hook {hook} priority 0; {rule}; }}");
            nft(&format!("flush ruleset; table ip t {{ {chain}; }}"));

            assert_a_burst_is_answered(&daemon);
            let dropped = nft("list ruleset");
            assert!(!dropped.contains("packets 0 "), "UDP segmentation was not used: {dropped}");
            assert_a_burst_is_answered(&daemon);
            assert_eq!(nft("list ruleset"), dropped);
        }
    });
}

#[test]
fn one_source_cannot_take_all_of_max_concurrent() {
    let upstream = Upstream::silent();
    let forward = format!("forward . {upstream} {{\nmax_concurrent 10\nread_timeout 5m\n}}");
    let daemon = Daemon::block(&forward).workers(4).start();
    let noisy = daemon.udp().source(NOISY).connect();
    (0..10).for_each(|_| noisy.send(&query(&fresh_name("flood.test"), A)));
    // New source ports reach other workers than the one that has the flood.
    for host in 1..=5 {
        assert_eq!(noisy.ask(&query(&fresh_name("flood.test"), A)).response_code, Refused);
        let name = fresh_name("held.test");
        daemon.udp().source(&format!("127.0.1.{host}")).send(&query(&name, A));
        upstream.wait_for_query(&name);
        assert_eq!(noisy.receive().response_code, Refused, "no permit was released");
    }
}

#[test]
fn one_source_cannot_take_all_of_max_qps() {
    let upstream = Upstream::answering(ANSWER);
    let daemon = Daemon::block(&format!("forward . {upstream} {{\nmax_qps 10\n}}")).start();
    let noisy = daemon.udp().source(NOISY).connect();
    (0..BURST).for_each(|_| noisy.send(&query(&fresh_name("flood.test"), A)));
    eventually("a full queue", || noisy.receive().response_code == Refused);
    assert_eq!(daemon.lookup("other.test").ips(), [ANSWER]);
}
