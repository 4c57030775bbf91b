//! Changing the Corefile of a running daemon.

use std::net::{SocketAddr, TcpListener};
use std::thread;

use super::{LISTENING, UDP, reload, scrape, sockets, status_of};
use crate::support::*;

/// A block for `zone` on a port of 127.0.0.1.
fn block(zone: &str, port: impl std::fmt::Display, directives: &str) -> String {
    format!("{zone}:{port} {{\nbind 127.0.0.1\n{directives}\n}}\n")
}

fn is_listening(address: SocketAddr) -> bool {
    !sockets(UDP, address.port()).is_empty() || !sockets(LISTENING, address.port()).is_empty()
}

#[test]
fn hup_and_usr1_both_reload() {
    let upstreams = ["192.0.2.1", "192.0.2.2"].map(|answer| (answer, Upstream::answering(answer)));
    let daemon = Daemon::block("whoami").start();
    for (signal, (answer, upstream)) in [Signal::HUP, Signal::USR1].into_iter().zip(&upstreams) {
        daemon.write_block(&format!("forward . {upstream}"));
        daemon.signal(signal);
        eventually("the new upstream", || daemon.lookup("a.test").ips() == [*answer]);
    }
}

#[test]
fn the_directive_notices_a_change_in_an_imported_file() {
    let (upstream, metrics) = (Upstream::answering("192.0.2.1"), free_address());
    let daemon = Daemon::block(&format!("reload 2s\nprometheus {metrics}\nimport part"))
        .file("part", "whoami")
        .start();
    daemon.wait_for_log("[INFO] plugin/reload: Running configuration SHA512 = ");
    daemon.write("part", &format!("forward . {upstream}"));
    daemon.wait_for_log("Reloading complete");
    assert_eq!(daemon.lookup("a.test").ips(), ["192.0.2.1"]);
    let version = scrape(metrics).metric("coredns_reload_version_info", &[r#"hash="sha512""#]);
    assert_eq!(version, Some(1.0));
}

#[test]
fn reloads_under_load_lose_no_query_probe_or_socket() {
    let (upstream, ready) = (Upstream::answering("192.0.2.1"), free_address());
    let directives = |ttl| format!("ready {ready}\ncache {ttl}\nforward . {upstream}");
    let daemon = Daemon::block(&directives(100)).start();
    let port = daemon.address.port();
    let inodes =
        || [sockets(UDP, port), sockets(LISTENING, port), sockets(LISTENING, ready.port())];
    let before = inodes();

    thread::scope(|scope| {
        let reloading = scope.spawn(|| {
            for ttl in 101..=120 {
                daemon.write_block(&directives(ttl));
                reload(&daemon);
            }
        });
        // The TCP connection must outlive every reload.
        let connections = [daemon.udp().connect(), daemon.tcp().connect()];
        for round in (0..).take_while(|_| !reloading.is_finished()) {
            for connection in &connections {
                (0..8).for_each(|n| connection.send(&query(&format!("{}.test", round * n), A)));
            }
            assert_eq!(status_of(ready, "/ready"), Some(200));
            for connection in &connections {
                (0..8).for_each(|_| assert_eq!(connection.receive().ips(), ["192.0.2.1"]));
            }
        }
    });
    assert_eq!(daemon.lookup("last.test").ttl(), 120);
    assert_eq!(inodes(), before);
}

#[test]
fn a_query_pending_across_a_reload_is_answered() {
    let gate = Gate::default();
    let held = gate.clone();
    let upstream = Upstream::new(move |request| {
        held.wait();
        request.answer("192.0.2.1", 300)
    });
    let daemon = Daemon::block(&format!("forward . {upstream}")).start();
    let pending = daemon.udp().send(&query("slow.test", A));
    eventually("the query to be forwarded", || upstream.count("slow.test") > 0);
    daemon.write_block("whoami");
    reload(&daemon);
    gate.open();
    assert_eq!(pending.receive().ips(), ["192.0.2.1"]);
}

#[test]
fn only_the_blocks_that_changed_lose_their_cache() {
    let upstream = Upstream::answering("192.0.2.1");
    let cached = |zone, ttl| block(zone, "@port", &format!("cache {ttl}\nforward . {upstream}"));
    let daemon = Daemon::corefile(&(cached("same", 300) + &cached("changed", 300))).start();
    let answers = || ["a.same", "a.changed"].map(|name| daemon.lookup(name).ips().concat());
    assert_eq!(answers(), ["192.0.2.1", "192.0.2.1"]);

    upstream.script(|request| request.answer("192.0.2.2", 300));
    daemon.write("Corefile", &(cached("changed", 200) + &cached("same", 300)));
    reload(&daemon);
    assert_eq!(answers(), ["192.0.2.1", "192.0.2.2"]);
}

#[test]
fn listeners_come_and_go() {
    let (second, health) = (free_address(), free_address());
    let first = block(".", "@port", "whoami");
    let daemon = Daemon::corefile(&first).start();

    daemon.write("Corefile", &block(".", second.port(), &format!("health {health}\nwhoami")));
    reload(&daemon);
    for client in [Client::udp(second), Client::tcp(second)] {
        assert_eq!(client.lookup("a.test").response_code, NoError);
    }
    assert_eq!(status_of(health, "/health"), Some(200));
    eventually("the first port to close", || !is_listening(daemon.address));

    daemon.write("Corefile", &first);
    reload(&daemon);
    assert_eq!(daemon.lookup("a.test").response_code, NoError);
    eventually("the other ports to close", || !is_listening(second) && !is_listening(health));
}

#[test]
fn a_bad_corefile_leaves_the_old_one_running_and_says_why() {
    let (http, taken, unused) = (free_address(), free_address(), free_address());
    let _owner = TcpListener::bind(taken).unwrap();
    let good = block(".", "@port", &format!("ready {http}\nprometheus {http}\nwhoami"));
    let daemon = Daemon::corefile(&good).start();
    let cases = [
        (block(".", "@port", "froward . 127.0.0.1"), "Corefile:3".to_owned()),
        (block(".", unused.port(), &format!("health {taken}")), taken.to_string()),
        (block(".", taken.port(), &format!("health {unused}\nwhoami")), taken.to_string()),
    ];
    for (failures, (corefile, cause)) in (1..).zip(cases) {
        daemon.write("Corefile", &corefile);
        daemon.signal(Signal::USR1);
        eventually("the failure to be counted", || {
            scrape(http).metric("coredns_reload_failed_total", &[]) == Some(failures.into())
        });
        daemon.wait_for_line("the cause", |l| l.starts_with("[ERROR]") && l.contains(&cause));
        assert!(daemon.status()["load_error"].as_str().unwrap().contains(&cause));
        assert_eq!(daemon.lookup("a.test").response_code, NoError);
        assert_eq!(status_of(http, "/ready"), Some(200));
        eventually("the unused port to close", || !is_listening(unused));
    }
    daemon.write("Corefile", &good);
    reload(&daemon);
    assert!(daemon.status()["load_error"].is_null());
}
