//! Loops through our own address, a local stub and another forwarder, and how each is explained.

use std::fs;

use super::network::*;
use super::*;

fn on_wildcard(upstream: &str, working: &Upstream) -> Daemon {
    Daemon::corefile(&format!(".:@port {{\n{}\n}}", in_order(&[&upstream, working]))).start()
}

#[test]
fn our_own_listener_is_passed_over() {
    let working = Upstream::answering(WORKING_ANSWER);
    let daemon = Daemon::block(&in_order(&[&"127.0.0.1:@port", &working])).start();
    assert_answered(daemon.address, "test");
    let line = assert_explained(&daemon, &daemon, "own-address");
    assert!(line.contains("Corefile:3"), "{line}");
}

#[test]
fn any_local_address_under_a_wildcard_bind_is_passed_over() {
    let working = Upstream::answering(WORKING_ANSWER);
    let daemon = on_wildcard("127.0.0.9:@port", &working);
    assert_answered(daemon.address, "test");
    assert_explained(&daemon, format!("127.0.0.9:{}", daemon.address.port()), "own-address");
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn an_address_that_becomes_ours_later_is_passed_over() {
    in_namespace(|| {
        let working = Upstream::answering(WORKING_ANSWER);
        let daemon = on_wildcard(&format!("{NODE}:@port"), &working);
        assert_no_loop(&daemon);

        ip(&format!("address add {NODE}/32 dev lo"));
        assert_answered(daemon.address, "test");
        assert_explained(&daemon, format!("{NODE}:{}", daemon.address.port()), "own-address");
    });
}

#[test]
fn two_of_our_blocks_that_name_each_other_are_a_loop() {
    let (working, other) = (Upstream::answering(WORKING_ANSWER), free_address());
    let daemon = Daemon::corefile(&format!(
        ".:@port {{\nbind 127.0.0.1\n{}\n}}\n.:{} {{\nbind 127.0.0.1\n{}\n}}",
        in_order(&[&other, &working]),
        other.port(),
        in_order(&[&"127.0.0.1:@port", &working]),
    ))
    .start();
    assert_answered(daemon.address, "test");
    assert_answered(other, "test");
    eventually("a verdict", || !looping_rows(&daemon).is_empty());
}

#[test]
fn a_stub_that_forwards_back_under_a_new_id_is_passed_over() {
    let fixture = Fixture::start(|_| true);
    let question = query("MiXeD.Test", A).with_option(10, b"a cookie");
    assert_eq!(fixture.daemon.ask(&question).ips(), [WORKING_ANSWER]);
    assert_answered(fixture.daemon.address, "test");

    assert!(fixture.verdict(".")["returned_from"].as_str().unwrap().starts_with(STUB_HOST));
    assert_explained(&fixture.daemon, &fixture.stub, "local-stub");
}

#[test]
fn a_stub_that_forwards_back_over_tcp_only_is_passed_over() {
    let fixture = Fixture::start(|_| false);
    let back = Client::tcp(fixture.daemon.address).source(STUB_HOST);
    fixture.stub.script(forwarding_back(back, |request| request.protocol == Protocol::Tcp));

    let answer = || fixture.daemon.tcp().lookup(&fresh_name("test")).ips();
    // If the proof is slow in coming, the stub is asked again over UDP, where it works.
    let first = answer();
    assert!(first == [WORKING_ANSWER] || first == [STUB_ANSWER], "{first:?}");
    assert_eq!(fixture.verdict(".")["protocol"], "tcp");
    (0..3).for_each(|_| assert_eq!(answer(), [WORKING_ANSWER]));
    throughout(HEALING_TIME, || assert_eq!(fixture.daemon.log_lines(LOOP_ENDED), [""; 0]));
}

#[test]
fn the_loop_directive_changes_nothing() {
    let address = free_address();
    let (stub, working) = (stub(address, |_| true), Upstream::answering(WORKING_ANSWER));
    let directives = format!("loop\nforward . {stub} {working} {{\nforce_tcp\n}}");
    let daemon = Daemon::block(&directives).port(address.port()).start();
    assert_answered(address, "test");
    daemon.wait_for_state(".", &stub, "looping");
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn a_forwarder_on_another_host_is_passed_over() {
    in_namespace(|| {
        connect_neighbour();
        let at = |host: &str| SocketAddr::new(host.parse().unwrap(), 53);
        let back = forwarding_back(Client::udp(at(NODE)), |_| true);
        let router = on_neighbour(|| Upstream::at(at(NEIGHBOUR), back));
        let working = Upstream::answering(WORKING_ANSWER);
        let corefile = format!(". {{\n{}\n}}", in_order(&[&router, &working]));
        let daemon = Daemon::corefile(&corefile).port(53).start();

        assert_answered(daemon.address, "test");
        assert_explained(&daemon, &router, "forwarder");
        assert!(router.traffic().len() < LOOPED_PACKETS);
    });
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn the_servers_behind_systemds_stub_replace_it_while_it_loops() {
    in_namespace(|| {
        let address = free_address();
        mount_tmpfs("/run", "size=1m");
        fs::create_dir_all("/run/systemd/resolve").unwrap();
        fs::write("/run/systemd/resolve/resolv.conf", "nameserver 127.0.0.3\n").unwrap();
        let behind =
            Upstream::at("127.0.0.3:53".parse().unwrap(), |r| r.answer(WORKING_ANSWER, 300));
        let resolved =
            Upstream::at("127.0.0.53:53".parse().unwrap(), |r| r.answer(STUB_ANSWER, 300));
        let daemon = Daemon::forwarding_to(&"127.0.0.53").port(address.port()).start();
        assert_eq!(daemon.lookup("before.test").ips(), [STUB_ANSWER]);
        assert!(behind.queries().is_empty());

        resolved.script(forwarding_back(Client::udp(address), |_| true));
        assert_answered(address, "test");
        assert_explained(&daemon, &resolved, "local-stub");
        let source = &daemon.upstream_row(".", &behind)["source"];
        assert_eq!(source, "/run/systemd/resolve/resolv.conf:1");

        resolved.script(|request| request.answer(STUB_ANSWER, 300));
        daemon.wait_for_answer("test", STUB_ANSWER);
    });
}

#[test]
#[ignore = "needs root, for network and mount namespaces"]
fn a_server_behind_resolved_can_be_the_fallback_for_when_the_stub_is_down() {
    in_namespace(|| {
        mount_tmpfs("/run", "size=1m");
        fs::create_dir_all("/run/systemd/resolve").unwrap();
        fs::write("/run/systemd/resolve/resolv.conf", "nameserver 127.0.0.3\n").unwrap();
        let _behind =
            Upstream::at("127.0.0.3:53".parse().unwrap(), |r| r.answer(WORKING_ANSWER, 300));
        let builder = Daemon::forwarding_to(&"127.0.0.53").override_file("fallback 127.0.0.3\n");
        let daemon = builder.start();
        assert_answered(daemon.address, "test");
    });
}
