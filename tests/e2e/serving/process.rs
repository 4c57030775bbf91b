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
fn term_goes_on_answering_while_it_finishes_pending_queries() {
    let (upstream, gate) = Upstream::gated(ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).start();
    let _idle = daemon.tcp().connect();
    let pending = hold_queries(&daemon, &upstream);

    daemon.signal(Signal::TERM);
    daemon.wait_for_log("SIGTERM");
    assert_eq!(daemon.lookup("udp.test").ips(), [ANSWER]);
    assert_eq!(daemon.tcp().lookup("tcp.test").ips(), [ANSWER]);
    gate.open();
    for connection in pending {
        assert_eq!(connection.receive().ips(), [ANSWER]);
    }
    assert_eq!(daemon.wait_for_exit().code(), Some(0));
}

#[test]
fn a_stuck_query_gets_servfail_rather_than_holding_the_exit() {
    for signal in [Signal::TERM, Signal::INT] {
        let (upstream, _closed) = Upstream::gated(ANSWER);
        let daemon = Daemon::forwarding_to(&upstream).start();
        let pending = hold_queries(&daemon, &upstream);
        daemon.signal(signal);
        for connection in pending {
            assert_eq!(connection.receive().response_code, ServFail);
        }
        assert_eq!(daemon.wait_for_exit().code(), Some(0));
    }
}

/// A query over UDP and one over TCP, which have both reached a gated upstream.
fn hold_queries(daemon: &Daemon, upstream: &Upstream) -> [Connection; 2] {
    [("udp.held.test", daemon.udp()), ("tcp.held.test", daemon.tcp())].map(|(name, client)| {
        let connection = client.send(&query(name, A));
        upstream.wait_for_query(name);
        connection
    })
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
fn two_daemons_that_share_a_port_overlap_without_a_gap() {
    let (slow, gate) = Upstream::gated(ANSWER);
    let quick = Upstream::answering(ANSWER);
    let beside = |upstream: &Upstream, port| {
        let corefile = format!(".:@port {{\nbind 127.0.0.1\nforward . {upstream}\n}}\n");
        Daemon::arguments(&["-conf", "Corefile"]).file("Corefile", &corefile).port(port).start()
    };
    let old = beside(&slow, free_port());
    let pending = hold_queries(&old, &slow);
    let new = beside(&quick, old.address.port());

    old.signal(Signal::TERM);
    gate.open();
    for connection in pending {
        assert_eq!(connection.receive().ips(), [ANSWER]);
    }
    while old.is_running() {
        assert_eq!(new.lookup(&fresh_name("test")).ips(), [ANSWER]);
    }
    assert_eq!(new.lookup(&fresh_name("test")).ips(), [ANSWER]);
}
