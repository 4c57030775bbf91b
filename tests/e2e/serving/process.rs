//! Starting and stopping: flags, exit codes and signals.

use super::*;

#[test]
fn flags_replace_a_corefile() {
    let (first, second) = (Upstream::answering(ANSWER), Upstream::answering(OTHER_ANSWER));
    let extra = free_address();
    let daemon = Daemon::arguments(&["serve", "--listen", "127.0.0.1:@port"])
        .args(&["--listen", &extra.to_string()])
        .args(&["--upstream", &first.to_string(), "--upstream", &second.to_string()])
        .start();

    daemon.wait_for_answer("test", ANSWER);
    assert_eq!(Client::tcp(extra).lookup("a.test").response_code, NoError);
    first.script(|request| request.reply(ServFail));
    assert_eq!(daemon.lookup("failover.test").ips(), [OTHER_ANSWER]);
    second.script(|request| request.reply(ServFail));
    assert_eq!(daemon.lookup("failover.test").ips(), [OTHER_ANSWER], "it is not cached");
}

#[test]
fn an_override_redirects_it_and_outlives_a_kill() {
    let (stock, chosen) = (Upstream::answering(ANSWER), Upstream::answering(OTHER_ANSWER));
    let mut daemon = Daemon::arguments(&["serve", "--listen", "127.0.0.1:@port"])
        .args(&["--upstream", &stock.to_string()])
        .start();
    assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);

    daemon.edit_override(&format!("set {chosen}"));
    eventually("the override", || daemon.lookup("a.test").ips() == [OTHER_ANSWER]);
    daemon.restart();
    assert_eq!(daemon.lookup("a.test").ips(), [OTHER_ANSWER]);
}

#[test]
fn a_wrong_call_exits_2() {
    let upstream = Upstream::answering(ANSWER).to_string();
    let calls: [&[&str]; 6] = [
        &["--conf", "Corefile", "--listen", "127.0.0.1:@port"],
        &["--conf", "Corefile", "--upstream", &upstream],
        &["--conf", "Corefile", "--workers", "0"],
        &["--conf", "Corefile", "--unheard-of"],
        &["--upstream", &upstream, "--listen", "127.0.0.1:port"],
        &["--listen", "127.0.0.1:@port", "--upstream", "127.0.0.1:1 {\nforce_tcp\n}"],
    ];
    for call in calls {
        let outcome = Daemon::arguments(&["serve"]).args(call).finish().expect_code(2);
        assert!(outcome.stderr.contains(call[2]), "{outcome:?}");
    }
}

#[test]
fn a_corefile_that_does_not_load_exits_1() {
    Daemon::arguments(&["serve", "--conf", "absent.conf"])
        .finish()
        .expect_code(1)
        .says("absent.conf");
    let outcome = Daemon::block("forwrad . 127.0.0.1:5301").finish().expect_code(1);
    assert!(outcome.stderr.contains("Corefile:3"), "{outcome:?}");
}

#[test]
fn the_flag_for_workers_beats_the_environment() {
    assert_eq!(Daemon::block("cache").workers(3).start().status()["workers"], 3);
    assert_eq!(Daemon::block("cache").args(&["--workers", "1"]).start().status()["workers"], 1);
}

#[test]
fn the_last_good_corefile_is_used_only_on_request() {
    let upstream = Upstream::answering(ANSWER);
    let mut daemon = Daemon::block("import forward.conf")
        .file("forward.conf", &format!("forward . {upstream}"))
        .args(&["--keep-last-good"])
        .start();
    daemon.write("forward.conf", "forwrad");
    daemon.restart();
    assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
    assert!(daemon.status()["load_error"].as_str().unwrap().contains("forwrad"));

    daemon.kill();
    daemon.run(&["serve", "--conf", "Corefile"]).expect_code(1).says("forwrad");
}

#[test]
fn term_finishes_pending_queries_and_exits_0() {
    let (upstream, gate) = Upstream::gated(ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).start();
    let _idle = daemon.tcp().connect();
    let pending = [("udp.held.test", daemon.udp()), ("tcp.held.test", daemon.tcp())];
    let pending = pending.map(|(name, client)| {
        let connection = client.send(&query(name, A));
        upstream.wait_for_query(name);
        connection
    });

    daemon.signal(Signal::TERM);
    eventually("the listener to close", || daemon.tcp().try_connect().is_err());
    gate.open();
    for connection in pending {
        assert_eq!(connection.receive().ips(), [ANSWER]);
    }
    assert_eq!(daemon.wait_for_exit().code(), Some(0));
}

#[test]
fn int_and_quit_exit_0() {
    for signal in [Signal::INT, Signal::QUIT] {
        let daemon = Daemon::block("cache").start();
        daemon.signal(signal);
        assert_eq!(daemon.wait_for_exit().code(), Some(0), "{signal:?}");
    }
}

#[test]
fn a_daemon_that_is_finishing_leaves_new_queries_to_its_successor() {
    let (slow, gate) = Upstream::gated(ANSWER);
    let quick = Upstream::answering(ANSWER);
    let beside = |upstream: &Upstream, port| {
        let corefile = format!(".:@port {{\nbind 127.0.0.1\nforward . {upstream}\n}}\n");
        Daemon::arguments(&["-conf", "Corefile"]).file("Corefile", &corefile).port(port).start()
    };
    let old = beside(&slow, free_port());
    let names: Vec<_> = (0..8).map(|_| fresh_name("held.test")).collect();
    let pending: Vec<_> = names.iter().map(|name| old.udp().send(&query(name, A))).collect();
    names.iter().for_each(|name| drop(slow.wait_for_query(name)));

    old.signal(Signal::TERM);
    eventually("the listener to close", || old.tcp().try_connect().is_err());
    let new = beside(&quick, old.address.port());
    for _ in 0..20 {
        assert_eq!(new.lookup(&fresh_name("test")).ips(), [ANSWER]);
    }
    gate.open();
    pending.iter().for_each(|client| drop(client.receive()));
}
