//! When probes are sent, and how many.

use std::collections::HashSet;
use std::time::Instant;

use super::*;

#[test]
fn each_upstream_is_probed_at_load_and_when_it_is_added() {
    let [first, second, added] = [(); 3].map(|()| Upstream::answering(STUB_ANSWER));
    let daemon = Daemon::block(&in_order(&[&first, &second])).start();
    eventually("probes", || !first.probes().is_empty() && !second.probes().is_empty());

    let looping = stub(daemon.address, |_| true);
    daemon.edit_override(&format!("set --zone corp.test {added} {looping}"));
    let row = daemon.wait_for_state("corp.test.", &looping, "looping");
    assert!(row["source"].as_str().unwrap().starts_with("upstreams.conf:"), "{row}");
    eventually("a probe in the new zone", || {
        added.probes().iter().any(|p| p.is_under("corp.test"))
    });
}

#[test]
fn a_healthy_upstream_gets_under_one_packet_in_ten_seconds() {
    let upstream = Upstream::answering(STUB_ANSWER);
    let _daemon = Daemon::forwarding_to(&upstream).start();
    eventually("the first probe", || !upstream.probes().is_empty());
    let start = Instant::now();
    throughout(Duration::from_secs(3), || {
        let packets = upstream.traffic().len() as u64;
        assert!(packets <= 2 + start.elapsed().as_secs() / 10, "{packets} packets");
    });
}

#[test]
fn a_flood_of_duplicates_is_not_a_flood_of_probes() {
    let (upstream, gate) = Upstream::gated(STUB_ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).start();
    let start = Instant::now();
    for host in 1..=100 {
        let client = daemon.udp().source(&format!("127.0.1.{host}")).connect();
        let question = query(&fresh_name("held.test"), A);
        (0..30).for_each(|_| client.send(&question));
        client.ask(&query("next.test", A));
    }
    let probes = upstream.probes();
    // The budget is a burst of 16 rounds of two probes, then about one round a second.
    let allowed = 40.0 + 3.0 * start.elapsed().as_secs_f64();
    gate.open();

    assert!((probes.len() as f64) < allowed, "{} probes, {allowed} allowed", probes.len());
    let names: HashSet<_> = probes.iter().map(Request::name).collect();
    assert_eq!(names.len(), probes.len(), "a probe was used twice");
}

#[test]
fn duplicates_cannot_use_up_the_probes_that_end_a_verdict() {
    let fixture = Fixture::start(|request| request.is_under("corp.test"));
    assert_answered(fixture.daemon.address, "corp.test");
    fixture.verdict("corp.test.");

    fixture.set_looping(|_| false);
    eventually("the loop's end", || {
        let noisy = fixture.daemon.udp().connect();
        for question in (0..5).map(|_| query(&fresh_name("test"), A)) {
            (0..5).for_each(|_| noisy.send(&question));
        }
        !fixture.daemon.log_lines(LOOP_ENDED).is_empty()
    });
}

#[test]
fn a_name_is_not_shown_to_an_upstream_that_was_not_asked_for_it() {
    let ((asked, gate), spare) =
        (Upstream::gated(STUB_ANSWER), Upstream::answering(WORKING_ANSWER));
    let daemon = Daemon::forwarding_to(&asked).override_file(&format!("fallback {spare}")).start();
    let clients = [(); 5].map(|()| daemon.udp().send(&query("secret.held.test", A)));
    eventually("probes", || asked.probes().iter().any(|probe| probe.is_under("held.test")));
    gate.open();
    clients.iter().for_each(|client| assert_eq!(client.receive().ips(), [STUB_ANSWER]));
    assert!(spare.matching(|request| request.is_under("held.test")).is_empty());
}

#[test]
fn a_loop_that_drops_probes_is_still_bounded() {
    let address = free_address();
    let stub = stub(address, |_| true);
    stub.ignore(Some("unloop-"));
    let directives = format!("forward . {stub} {{\nread_timeout 200ms\n}}");
    let daemon = Daemon::block(&directives).port(address.port()).start();

    assert_eq!(daemon.lookup("a.test").response_code, ServFail);
    throughout(Duration::from_millis(500), || assert!(stub.count("a.test") < 10));
    assert_no_loop(&daemon);
}

#[test]
fn a_name_too_long_to_probe_is_answered_all_the_same() {
    let fixture = Fixture::start(|request| request.is_under("corp.test"));
    let longest = format!("{0}.{0}.{0}.{1}.corp.test", "x".repeat(63), "y".repeat(51));
    assert_eq!(fixture.daemon.lookup(&longest).ips(), [WORKING_ANSWER]);
    fixture.verdict("corp.test.");
}

/// A daemon whose only upstream forwards back what `loops` picks, but only after 2.5 s.
fn slow_loop(loops: fn(&Request) -> bool) -> (Daemon, Upstream) {
    let address = free_address();
    let stub = stub(address, loops);
    let forward_back = forwarding_back(Client::udp(address).source(STUB_HOST), loops);
    stub.script(move |request| {
        if loops(request) {
            std::thread::sleep(Duration::from_millis(2500));
        }
        forward_back(request)
    });
    (Daemon::block(&format!("forward . {stub}")).port(address.port()).start(), stub)
}

/// Waits until the stub has not been asked for the name for longer than the loop takes.
fn wait_until_no_longer_asked(stub: &Upstream, name: &str) {
    let mut last = (0, std::time::Instant::now());
    eventually("the query to die out", || {
        if stub.count(name) != last.0 {
            last = (stub.count(name), std::time::Instant::now());
        }
        last.1.elapsed() > Duration::from_secs(5)
    });
}

#[test]
fn a_loop_that_is_slower_than_a_probes_timeout_is_proved_and_dies_out() {
    let (daemon, stub) = slow_loop(|request| request.is_under("corp.test"));
    assert_eq!(daemon.lookup("a.corp.test").response_code, ServFail);
    wait_until_no_longer_asked(&stub, "a.corp.test");
    daemon.wait_for_state("corp.test.", &stub, "looping");
}

#[test]
fn a_slow_loop_that_no_probe_proves_dies_out_and_status_says_why() {
    let (daemon, stub) = slow_loop(|request| request.name() == "a.test");
    assert_eq!(daemon.lookup("a.test").response_code, ServFail);
    wait_until_no_longer_asked(&stub, "a.test");
    let warning = daemon.status()["warnings"][0].to_string();
    for fact in [&stub.to_string(), "a.test. A", STUB_HOST, "loop"] {
        assert!(warning.contains(fact), "no {fact} in {warning}");
    }
    assert_eq!(daemon.lookup("b.test").ips(), [STUB_ANSWER]);
}
