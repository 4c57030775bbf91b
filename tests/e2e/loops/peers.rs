//! Loops through another unloop, and through CoreDNS.

use super::*;

fn start_at(address: SocketAddr, upstreams: &[&dyn Display]) -> Daemon {
    Daemon::block(&format!("cache\n{}", in_order(upstreams))).port(address.port()).start()
}

#[test]
fn two_that_name_each_other_both_answer_without_flapping() {
    let (working, left, right) =
        (Upstream::answering(WORKING_ANSWER), free_address(), free_address());
    let pair = [start_at(left, &[&right, &working]), start_at(right, &[&left, &working])];
    assert_answered(left, "test");
    assert_answered(right, "test");

    pair[1].wait_for_state(".", left, "looping");
    assert_no_flapping(&[(&pair[0], left), (&pair[1], right)]);
}

#[test]
fn a_ring_of_three_with_one_working_upstream_answers_everywhere() {
    let working = Upstream::answering(WORKING_ANSWER);
    let [a, b, c] = [(); 3].map(|()| free_address());
    let ring = [start_at(a, &[&b]), start_at(b, &[&c]), start_at(c, &[&a, &working])];
    ring[2].wait_for_state(".", a, "looping");
    assert_answered(c, "test");
    // The others may have proved the loop too, before the last one left it.
    for daemon in [&ring[1], &ring[0]] {
        daemon.wait_for_answer("test", WORKING_ANSWER);
        assert_answered(daemon.address, "test");
    }
}

#[test]
fn a_chain_of_two_is_not_a_loop() {
    let working = Upstream::answering(WORKING_ANSWER);
    let inner = start_at(free_address(), &[&working]);
    let outer = start_at(free_address(), &[&inner]);
    assert_answered(outer.address, "test");
    eventually("both probes", || working.probes().len() >= 2);
    assert_no_loop(&inner);
    assert_no_loop(&outer);
}

#[test]
fn the_probe_of_coredns_is_denied_and_never_forwarded() {
    let upstream = Upstream::answering(STUB_ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).start();
    for name in ["4611686018427387903.57", "12.345.corp.test"] {
        assert_eq!(daemon.ask(&query(name, HINFO)).response_code, NXDomain);
        assert_eq!(upstream.count(name), 0);
    }
    assert_eq!(daemon.ask(&query("12.345.corp.test", A)).ips(), [STUB_ANSWER]);
    assert_eq!(daemon.ask(&query("host.12.corp.test", HINFO)).ips(), [STUB_ANSWER]);
}

fn start_coredns(address: SocketAddr, upstream: SocketAddr) -> CoreDns {
    let corefile = format!(".:@port {{\nbind 127.0.0.1\nlog\nloop\nforward . {upstream}\n}}");
    CoreDns::start_in(Sandbox::new(), address.port(), &corefile)
}

#[track_caller]
fn assert_both_answer(daemon: &Daemon, coredns: &CoreDns) {
    assert_answered(daemon.address, "test");
    assert_answered(coredns.address, "test");
    coredns.wait_for_line("its probe to be denied", |line| {
        line.contains("HINFO IN") && line.contains("NXDOMAIN")
    });
    daemon.wait_for_state(".", coredns.address, "looping");
    assert!(coredns.is_running());
    assert!(coredns.log_lines("[INFO] 127.0.0.1").len() < LOOPED_PACKETS);
}

#[test]
#[ignore = "needs coredns"]
fn coredns_survives_when_it_starts_first() {
    let (working, ours, theirs) =
        (Upstream::answering(WORKING_ANSWER), free_address(), free_address());
    // Until we start, its probe meets silence rather than a refusal that it would retry in a spin.
    let placeholder = Upstream::at(ours, |_| Reply::Silence);
    let coredns = start_coredns(theirs, ours);
    drop(placeholder);
    assert_both_answer(&start_at(ours, &[&theirs, &working]), &coredns);
}

#[test]
#[ignore = "needs coredns"]
fn coredns_survives_when_it_starts_second() {
    let (working, ours, theirs) =
        (Upstream::answering(WORKING_ANSWER), free_address(), free_address());
    let daemon = start_at(ours, &[&theirs, &working]);
    assert_both_answer(&daemon, &start_coredns(theirs, ours));
}
