//! A verdict lasts as long as the loop, and is no wider.

use super::*;

#[test]
fn a_loop_that_forms_later_is_found_and_its_end_is_noticed() {
    let fixture = Fixture::start(|_| false);
    let Fixture { daemon, stub, .. } = &fixture;
    eventually("the first probe", || !stub.probes().is_empty());
    daemon.wait_for_answer("test", STUB_ANSWER);
    assert_no_loop(daemon);

    fixture.set_looping(|_| true);
    assert_answered(daemon.address, "test");
    fixture.verdict(".");

    fixture.set_looping(|_| false);
    let probes_before = stub.probes().len();
    let line = daemon.wait_for_log(LOOP_ENDED);
    // Four probes are sent each second, so their number measures the time.
    assert!(stub.probes().len() - probes_before <= 5 * 4, "it took too many probes to heal");
    assert!(line.contains(&stub.to_string()), "{line}");
    assert_eq!(daemon.upstream_row(".", stub)["state"], "healthy");
    daemon.wait_for_answer("test", STUB_ANSWER);
    assert_eq!(daemon.log_lines("plugin/loop").len(), 2, "{}", daemon.log());
}

#[test]
fn silence_and_servfail_do_not_end_a_loop() {
    let fixtures = [(); 2].map(|()| Fixture::start(|_| true));
    fixtures.iter().for_each(|fixture| drop(fixture.verdict(".")));
    fixtures[0].stub.script(|_| Reply::Silence);
    fixtures[1].stub.script(|request| request.reply(ServFail));
    assert_no_flapping(
        &fixtures.each_ref().map(|fixture| (&fixture.daemon, fixture.daemon.address)),
    );
}

#[test]
fn every_query_that_is_caught_in_a_new_loop_is_answered() {
    let fixture = Fixture::start(|_| false);
    fixture.set_looping(|_| true);
    let send = |_| fixture.daemon.udp().send(&query(&fresh_name("test"), A));
    for client in (0..20).map(send).collect::<Vec<_>>() {
        assert_eq!(client.receive().ips(), [WORKING_ANSWER]);
    }
    fixture.verdict(".");
}

#[test]
fn if_one_zone_comes_back_the_upstream_keeps_the_rest() {
    let fixture = Fixture::start(|request| request.is_under("corp.test"));
    assert_answered(fixture.daemon.address, "office.corp.test");
    fixture.verdict("corp.test.");

    assert_eq!(fixture.daemon.upstream_row(".", &fixture.stub)["state"], "healthy");
    fixture.daemon.wait_for_answer("other.test", STUB_ANSWER);
    assert_eq!(fixture.daemon.lookup("later.corp.test").ips(), [WORKING_ANSWER]);
    assert_eq!(fixture.stub.count("later.corp.test"), 0);
}

#[test]
fn if_one_reverse_zone_comes_back_the_upstream_keeps_the_rest() {
    let fixture = Fixture::start(|request| request.is_under("10.in-addr.arpa"));
    let lookup = |name: &str| fixture.daemon.ask(&query(name, PTR)).ips();
    assert_eq!(lookup("4.3.2.10.in-addr.arpa"), [WORKING_ANSWER]);
    fixture.verdict("10.in-addr.arpa.");

    assert_eq!(lookup("9.9.9.10.in-addr.arpa"), [WORKING_ANSWER]);
    eventually("the rest", || lookup(&fresh_name("2.0.192.in-addr.arpa")) == [STUB_ANSWER]);
}

#[test]
fn if_one_type_comes_back_the_upstream_keeps_the_rest() {
    let fixture = Fixture::start(|request| request.kind() == MX);
    for name in ["first.test", "second.test"] {
        assert_eq!(fixture.daemon.ask(&query(name, MX)).ips(), [WORKING_ANSWER]);
    }
    let rows =
        wait_for("a verdict", || Some(looping_rows(&fixture.daemon)).filter(|r| !r.is_empty()));
    assert!(rows.iter().all(|row| row["loop"]["type"] == "MX"), "{rows:?}");
    assert!(fixture.stub.traffic().len() < LOOPED_PACKETS);
    fixture.daemon.wait_for_answer("test", STUB_ANSWER);
}

#[test]
fn a_stanza_for_one_zone_is_probed_within_that_zone() {
    let address = free_address();
    let (stub, working) = (stub(address, |_| true), Upstream::answering(WORKING_ANSWER));
    let directives = format!("forward corp.test {stub} {working}\nforward . {working}");
    let daemon = Daemon::block(&directives).port(address.port()).start();

    daemon.wait_for_state("corp.test.", &stub, "looping");
    assert_answered(address, "corp.test");
    assert!(stub.probes().iter().all(|probe| probe.is_under("corp.test")));
}

#[test]
fn many_small_loops_never_add_up_to_a_wide_verdict() {
    // Each `N.test` belongs to someone who sends what it receives back to us.
    let fixture = Fixture::start(|request| {
        request.name().rsplit('.').nth(1).is_some_and(|label| label.parse::<u32>().is_ok())
    });
    let Fixture { daemon, stub, .. } = &fixture;
    for batch in 0..6 {
        let send = |zone| daemon.udp().send(&query(&format!("www.{batch}{zone}.test"), A));
        for client in (0..25).map(send).collect::<Vec<_>>() {
            assert_eq!(client.receive().ips(), [WORKING_ANSWER]);
        }
    }
    let rows = looping_rows(daemon);
    assert!((1..150).contains(&rows.len()), "{} verdicts", rows.len());
    assert!(rows.iter().all(|row| row["zone"].as_str().unwrap().ends_with(".test.")), "{rows:?}");
    assert!(stub.queries().len() <= 2 * 150);
    daemon.wait_for_answer("other.test", STUB_ANSWER);
}

#[test]
fn a_verdict_outlives_a_reload() {
    let fixture = Fixture::start(|_| true);
    fixture.verdict(".");
    fixture.daemon.signal(Signal::HUP);
    fixture.daemon.wait_for_log("Reloading complete");
    assert_answered(fixture.daemon.address, "test");
    assert_explained(&fixture.daemon, &fixture.stub, "local-stub");
}

#[test]
fn a_loop_in_a_stanza_that_only_next_reaches_is_proved() {
    let (denying, working) = (Upstream::replying(NXDomain), Upstream::answering(WORKING_ANSWER));
    let second = in_order(&[&"127.0.0.1:@port", &working]);
    let daemon =
        Daemon::block(&format!("forward . {denying} {{\nnext NXDOMAIN\n}}\n{second}")).start();
    daemon.wait_for_state(".", &daemon, "looping");
    assert_answered(daemon.address, "test");
    assert_eq!(daemon.upstream_row(".", &denying)["state"], "healthy");
}

#[test]
fn an_override_line_that_applies_to_two_blocks_has_one_row() {
    let working = Upstream::answering(WORKING_ANSWER);
    let block = |zone| format!("{zone}:@port {{\nbind 127.0.0.1\nforward . {working}\n}}\n");
    let builder = Daemon::corefile(&(block(".") + &block("corp.test")));
    let daemon = builder.override_file("forward corp.test 127.0.0.1:@port\n").start();
    daemon.wait_for_state("corp.test.", &daemon, "looping");
    assert_eq!(daemon.status()["upstreams"].as_array().unwrap().len(), 2);
}
