//! What looks like a loop and is not: nothing is reported, and nothing is lost.

use super::*;

/// Runs `ask`, which must trigger probes, while the answer for `held.test` is held back.
fn while_pending(ask: impl FnOnce(&Daemon, &Upstream) -> Vec<Connection>) {
    let (upstream, gate) = Upstream::gated(STUB_ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).start();
    let first = daemon.udp().send(&query("held.test", A));
    upstream.wait_for_query("held.test");

    let others = ask(&daemon, &upstream);
    eventually("probes for the name", || upstream.probes().iter().any(|p| p.is_under("held.test")));
    gate.open();
    for client in others.iter().chain([&first]) {
        assert_eq!(client.receive().ips(), [STUB_ANSWER]);
    }
    assert_no_loop(&daemon);
}

#[test]
fn a_slow_upstream() {
    while_pending(|_, _| Vec::new());
}

#[test]
fn many_clients_asking_for_one_name() {
    while_pending(|daemon, _| {
        let client = |host| daemon.udp().source(&format!("127.0.1.{host}"));
        (1..=100).map(|host| client(host).send(&query("held.test", A))).collect()
    });
}

#[test]
fn a_client_that_retransmits() {
    while_pending(|daemon, _| {
        let question = query("held.test", A);
        let client = daemon.udp().connect();
        (0..20).for_each(|_| client.send(&question));
        vec![client]
    });
}

#[test]
fn a_client_on_the_upstreams_address_that_sends_our_very_packet() {
    while_pending(|daemon, upstream| {
        vec![daemon.udp().send(&upstream.wait_for_query("held.test").message)]
    });
}

#[test]
fn a_silent_upstream() {
    let (silent, working) = (Upstream::silent(), Upstream::answering(WORKING_ANSWER));
    let daemon = Daemon::block(&in_order(&[&silent, &working])).start();
    assert_answered(daemon.address, "test");
    assert_no_loop(&daemon);
}

#[test]
fn an_upstream_that_is_also_an_honest_client() {
    let fixture = Fixture::start(|_| false);
    let as_client = fixture.daemon.udp().source(STUB_HOST);
    // Before it answers anything, probes included, it needs an address from us.
    fixture.stub.script(move |request| {
        if !request.is_under("backend.test") {
            as_client.try_ask(&query(&fresh_name("backend.test"), A))?;
        }
        Some(request.answer(STUB_ANSWER, 300))
    });
    for _ in 0..10 {
        fixture.daemon.wait_for_answer("test", STUB_ANSWER);
    }
    assert_no_loop(&fixture.daemon);
}

#[test]
fn a_probe_that_is_replayed_later_or_guessed() {
    let upstream = Upstream::answering(STUB_ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).start();
    let probe = wait_for("a probe", || upstream.probes().pop());
    // Leaves the daemon time to take in the probe's reply.
    throughout(Duration::from_millis(300), || drop(daemon.lookup(&fresh_name("test"))));

    let (label, rest) =
        probe.name().split_once('.').map(|(l, r)| (l.to_owned(), r.to_owned())).unwrap();
    let guess = format!("{}{}.{rest}", &label[..label.len() - 4], "0000");
    for question in [probe.message.clone(), probe.message.clone(), query(&guess, probe.kind())] {
        daemon.ask(&question);
    }
    assert_no_loop(&daemon);
    assert_eq!(daemon.lookup("a.test").ips(), [STUB_ANSWER]);
}

#[test]
fn one_of_our_blocks_forwarding_to_another() {
    let (working, inner) = (Upstream::answering(WORKING_ANSWER), free_address());
    let daemon = Daemon::corefile(&format!(
        "corp.test:@port {{\nbind 127.0.0.1\nforward . {inner}\n}}
        .:{} {{\nbind 127.0.0.1\nforward . {working}\n}}
        .:@port {{\nbind 127.0.0.1\nforward . {inner}\n}}",
        inner.port()
    ))
    .start();
    assert_answered(daemon.address, "corp.test");
    assert_answered(daemon.address, "test");
    eventually("every stanza's probe", || working.probes().len() >= 3);
    assert_no_loop(&daemon);
}

#[test]
fn the_same_port_on_an_address_that_we_do_not_listen_on() {
    let port = free_port();
    let address = SocketAddr::new(STUB_HOST.parse().unwrap(), port);
    let neighbour = Upstream::at(address, |request| request.answer(WORKING_ANSWER, 300));
    let daemon = Daemon::forwarding_to(&neighbour).port(port).start();
    assert_answered(daemon.address, "test");
    assert_no_loop(&daemon);
}
