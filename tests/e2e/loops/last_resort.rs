//! When every upstream loops: the fallback, the looping one's own names, stale answers, SERVFAIL.

use super::*;

/// A daemon with a cache, whose only upstream is a stub.
fn with_only_a_stub(
    cache: &str,
    overrides: &str,
    loops: fn(&Request) -> bool,
) -> (Daemon, Upstream) {
    let address = free_address();
    let stub = stub(address, loops);
    let builder = Daemon::block(&format!("{cache}\nforward . {stub}")).override_file(overrides);
    (builder.port(address.port()).start(), stub)
}

#[test]
fn with_no_other_upstream_the_failure_names_the_loop_and_an_override_repairs_it() {
    let daemon = Daemon::block("cache {\nservfail 5m\n}\nforward . 127.0.0.1:@port").start();
    for client in [daemon.udp(), daemon.tcp()] {
        assert_fails_for_a_loop(&client.lookup("a.test"));
    }
    let reply = daemon.ask(&query("a.test", A));
    assert!(reply.response_code == ServFail && reply.edns.is_none(), "{reply}");

    let working = Upstream::answering(WORKING_ANSWER);
    daemon.edit_override(&format!("set {working}"));
    eventually("an answer", || daemon.lookup("a.test").ips() == [WORKING_ANSWER]);
    assert_eq!(looping_rows(&daemon), [Value::Null; 0]);
}

#[test]
fn the_failure_is_never_cached() {
    let (daemon, stub) = with_only_a_stub("cache {\nservfail 5m\n}", "", |_| true);
    assert_fails_for_a_loop(&daemon.lookup("a.test"));
    assert_fails_for_a_loop(&daemon.lookup("a.test"));
    stub.script(|request| request.answer(STUB_ANSWER, 300));
    eventually("an answer", || daemon.lookup("a.test").ips() == [STUB_ANSWER]);
}

#[test]
fn an_upstream_that_forwards_back_unknown_names_still_answers_known_ones() {
    let (daemon, stub) = with_only_a_stub("cache", "", |request| !request.is_under("known.test"));
    daemon.wait_for_state(".", &stub, "looping");
    for client in [daemon.udp(), daemon.tcp()] {
        assert_eq!(client.lookup(&fresh_name("known.test")).ips(), [STUB_ANSWER]);
        let unknown = fresh_name("test");
        assert_fails_for_a_loop(&client.lookup(&unknown));
        assert_eq!(stub.count(&unknown), 1);
    }
}

#[test]
fn a_duplicate_from_another_client_is_not_taken_for_an_echo() {
    let (daemon, stub) = with_only_a_stub("cache", "", |_| true);
    daemon.wait_for_state(".", &stub, "looping");
    let gate = Gate::default();
    let held = gate.clone();
    let back = forwarding_back(daemon.udp().source(STUB_HOST), |request| !request.is_query());
    stub.script(move |request| {
        if request.name() == "held.test" {
            held.wait();
        }
        back(request)
    });

    let first = daemon.udp().send(&query("held.test", A));
    stub.wait_for_query("held.test");
    let second = daemon.udp().send(&query("held.test", A));
    second.ask(&query("next.test", A));
    gate.open();
    assert_eq!(first.receive().ips(), [STUB_ANSWER]);
    assert_eq!(second.receive().ips(), [STUB_ANSWER]);
}

#[test]
fn a_stale_answer_beats_the_failure() {
    let (daemon, stub) = with_only_a_stub("cache 1 {\nserve_stale 1h verify\n}", "", |_| false);
    daemon.lookup("a.test");
    stub.script(forwarding_back(daemon.udp().source(STUB_HOST), |_| true));
    eventually("a stale answer", || {
        let reply = daemon.lookup("a.test");
        assert_eq!(reply.ips(), [STUB_ANSWER]);
        reply.ttl() == 0
    });
    assert_fails_for_a_loop(&daemon.lookup("b.test"));
}

#[test]
fn the_fallback_is_used_only_once_the_others_loop() {
    let fallback = Upstream::answering(WORKING_ANSWER);
    let (daemon, stub) = with_only_a_stub("cache", &format!("fallback {fallback}"), |_| false);
    assert_eq!(daemon.lookup("before.test").ips(), [STUB_ANSWER]);
    assert!(fallback.queries().is_empty());

    stub.script(forwarding_back(daemon.udp().source(STUB_HOST), |_| true));
    assert_answered(daemon.address, "test");
    daemon.wait_for_state(".", &stub, "looping");
}

#[test]
fn private_names_never_go_to_the_fallback() {
    let (fallback, address) = (Upstream::answering(WORKING_ANSWER), free_address());
    let stub = stub(address, |_| true);
    let daemon = Daemon::block(&format!("forward stanza.test {stub}\nforward . {stub}"))
        .override_file(&format!("forward line.test {stub}\nfallback {fallback}"))
        .port(address.port())
        .start();

    assert_answered(address, "public.test");
    assert_eq!(daemon.ask(&query("1.0.0.11.in-addr.arpa", PTR)).response_code, NoError);
    let private = [
        "secret.stanza.test",
        "secret.line.test",
        "secret.default.svc.cluster.local",
        "secret.0.0.10.in-addr.arpa",
        "secret.0.31.172.in-addr.arpa",
        "secret.1.168.192.in-addr.arpa",
        "secret.0.d.f.ip6.arpa",
    ];
    for name in private {
        assert_fails_for_a_loop(&daemon.ask(&query(name, PTR).with_edns(1232)));
    }
    let leaked = fallback.matching(|request| request.name().contains("secret"));
    assert!(leaked.is_empty(), "{leaked:?}");
}

#[test]
fn a_fallback_that_loops_too_is_caught() {
    let address = free_address();
    let fallback = stub(address, |_| true);
    let daemon = Daemon::forwarding_to(&address)
        .override_file(&format!("fallback {fallback}"))
        .port(address.port())
        .start();
    assert_fails_for_a_loop(&daemon.lookup("a.test"));
    daemon.wait_for_state(".", &fallback, "looping");
    assert!(fallback.traffic().len() < LOOPED_PACKETS);
}

#[test]
fn a_slow_answer_outlasts_a_duplicate_that_was_taken_for_an_echo() {
    let (daemon, stub) = with_only_a_stub("", "", |_| true);
    daemon.wait_for_state(".", &stub, "looping");
    let (gate, forward_back) =
        (Gate::default(), forwarding_back(daemon.udp().source(STUB_HOST), |_| true));
    let held = gate.clone();
    stub.script(move |request| match request.is_under("known.test") && request.is_query() {
        true => {
            held.wait();
            Some(request.answer(STUB_ANSWER, 300))
        }
        false => forward_back(request),
    });
    let first = daemon.udp().send(&query("a.known.test", A));
    stub.wait_for_query("a.known.test");
    assert_fails_for_a_loop(&daemon.udp().source(STUB_HOST).lookup("a.known.test"));
    std::thread::sleep(Duration::from_millis(600));
    gate.open();
    assert_eq!(first.receive().ips(), [STUB_ANSWER]);
}

#[test]
fn next_servfail_hands_what_loops_to_the_following_stanza() {
    let address = free_address();
    let stub = stub(address, |request| request.name() != "known.corp.test");
    let stanzas =
        format!("cache\nforward corp.test {stub} {{\nnext SERVFAIL\n}}\nforward . {stub}");
    let daemon = Daemon::block(&stanzas).port(address.port()).start();
    daemon.wait_for_state("corp.test.", &stub, "looping");
    daemon.wait_for_state(".", &stub, "looping");
    assert_eq!(daemon.lookup("a.corp.test").response_code, ServFail);
    assert!(stub.count("a.corp.test") < 10, "the two stanzas pass the query between them");

    let working = Upstream::answering(WORKING_ANSWER);
    daemon.edit_override(&format!("set {working}"));
    assert_eq!(daemon.lookup("b.corp.test").ips(), [WORKING_ANSWER]);
    assert_eq!(daemon.lookup("known.corp.test").ips(), [STUB_ANSWER]);
}
