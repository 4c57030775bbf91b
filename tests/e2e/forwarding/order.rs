//! Upstream order: queries stay with a slow upstream and leave a silent one, and a backup's answer
//! is cached only briefly.
//!
//! Most of these tests set a `read_timeout` longer than the client's timeout, so that they cannot
//! pass just because an attempt timed out.

use std::sync::atomic::AtomicUsize;
use std::thread::sleep;
use std::time::Duration;

use super::*;

const IN_ORDER: &str = "policy sequential; read_timeout 60s";

fn cached_in_order(cache: &str, upstreams: &[&dyn Display], options: &str) -> Daemon {
    Daemon::block(&format!("{cache}\n{}", stanza(upstreams, options))).start()
}

/// A public resolver: NXDOMAIN for names under `private.test`, and every TTL is 15 minutes.
fn public() -> Upstream {
    Upstream::new(|request| match request.is_under("private.test") {
        true => request.deny(NXDomain, 900),
        false => request.answer(SECOND, 900),
    })
}

#[test]
fn a_silent_first_upstream_costs_no_timeout() {
    let (silent, working) = (Upstream::silent(), Upstream::answering(SECOND));
    let daemon = forwarding(&[&silent, &working], IN_ORDER);
    assert_eq!(daemon.lookup("udp.test").ips(), [SECOND]);
    assert_eq!(daemon.tcp().lookup("tcp.test").ips(), [SECOND]);
}

#[test]
fn afterwards_the_silent_upstream_is_not_asked_first() {
    let (silent, working) = (Upstream::silent(), Upstream::answering(SECOND));
    let daemon = forwarding(&[&silent, &working], "policy sequential");
    eventually("a query that skips it", || {
        let name = fresh_name("test");
        assert_eq!(daemon.lookup(&name).ips(), [SECOND]);
        silent.count(&name) == 0
    });
}

#[test]
fn the_only_upstream_is_asked_again_from_a_new_port() {
    let seen = AtomicUsize::new(0);
    let lossy = Upstream::new(move |request| {
        let is_lost = request.is_query() && seen.fetch_add(1, Ordering::SeqCst) == 0;
        (!is_lost).then(|| request.answer(FIRST, 300))
    });
    assert_eq!(forwarding(&[&lossy], IN_ORDER).lookup("a.test").ips(), [FIRST]);
    let attempts = lossy.queries();
    assert_ne!(attempts[0].peer, attempts[1].peer);
}

#[test]
fn a_slow_name_stays_with_the_first_upstream_and_is_not_shown_to_the_second() {
    let ((slow, gate), public) = (Upstream::gated(FIRST), public());
    let daemon = forwarding(&[&slow, &public], IN_ORDER);
    let clients =
        [daemon.udp(), daemon.tcp()].map(|it| it.send(&query(&fresh_name("held.test"), A)));
    // Longer than it takes to find an upstream silent.
    sleep(Duration::from_millis(1500));
    gate.open();
    for client in clients {
        assert_eq!(client.receive().ips(), [FIRST]);
    }
    assert!(public.queries().is_empty(), "{:?}", public.queries());
}

#[test]
fn names_that_are_never_answered_do_not_send_other_names_elsewhere() {
    let first = Upstream::new(|request| {
        sleep(Duration::from_millis(30));
        (!request.is_under("void.test")).then(|| request.answer(FIRST, 300))
    });
    let public = public();
    let daemon = forwarding(&[&first, &public], "policy sequential");
    let noisy = daemon.udp().source("127.0.0.9").connect();
    for _ in 0..30 {
        (0..2).for_each(|_| noisy.send(&query(&fresh_name("void.test"), A)));
        sleep(Duration::from_millis(70));
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [FIRST]);
    }
}

#[test]
fn lost_packets_are_repeated_to_the_first_upstream() {
    let seen = AtomicUsize::new(0);
    let lossy = Upstream::new(move |request| {
        let is_lost = request.name() == "a.private.test" && seen.fetch_add(1, Ordering::SeqCst) < 2;
        (!is_lost).then(|| request.answer(FIRST, 300))
    });
    let public = public();
    let daemon = cached_in_order("cache", &[&lossy, &public], "policy sequential; read_timeout 5s");
    assert_eq!(daemon.lookup("a.private.test").ips(), [FIRST]);
    assert!(public.queries().is_empty());
}

#[test]
fn unordered_upstreams_are_hedged_and_the_first_to_be_asked_may_still_win() {
    let ((one, gate), (other, _closed)) = (Upstream::gated(FIRST), Upstream::gated(SECOND));
    let daemon = forwarding(&[&one, &other], "policy round_robin; read_timeout 60s");
    let clients = [(); 2].map(|()| {
        let name = fresh_name("held.test");
        let client = daemon.udp().send(&query(&name, A));
        one.wait_for_query(&name);
        other.wait_for_query(&name);
        client
    });
    gate.open();
    for client in clients {
        assert_eq!(client.receive().ips(), [FIRST]);
    }
    assert_eq!(daemon.upstream_row(".", &other)["state"], "healthy");
}

#[test]
fn a_backups_replies_have_short_ttls_and_go_when_the_first_upstream_is_back() {
    for cache in ["", "cache {\nsuccess 9984 3600 600\ndenial 9984 1800 600\nkeepttl\n}"] {
        let (first, public) = (Upstream::silent(), public());
        let daemon = cached_in_order(cache, &[&first, &public], IN_ORDER);
        for _ in 0..2 {
            let (answer, denial) = (daemon.lookup("www.test"), daemon.lookup("db.private.test"));
            assert_eq!((answer.ips(), answer.ttl()), (vec![SECOND.to_owned()], 30));
            assert_eq!((denial.response_code, denial.ttl()), (NXDomain, 5));
        }
        assert_eq!(public.count("www.test"), if cache.is_empty() { 2 } else { 1 });

        first.script(|request| request.answer(FIRST, 300));
        daemon.wait_for_answer("test", FIRST);
        // Any reply from the first upstream, to a health check or to a query, ends the outage.
        eventually("the outage to end", || daemon.lookup(&fresh_name("test")).ttl() >= 300);
        for name in ["www.test", "db.private.test"] {
            assert_eq!(daemon.lookup(name).ips(), [FIRST], "{name}");
        }
    }
}

#[test]
fn a_backups_answer_for_one_failed_query_lives_five_seconds() {
    let (first, public) = (Upstream::replying(ServFail), public());
    let options = "policy sequential; failover SERVFAIL";
    let daemon = cached_in_order("cache {\nserve_stale\n}", &[&first, &public], options);
    let reply = daemon.lookup("www.test");
    assert_eq!((reply.ips(), reply.ttl()), (vec![SECOND.to_owned()], 5));

    first.script(|request| request.answer(FIRST, 300));
    sleep(Duration::from_millis(5100));
    assert_eq!(daemon.lookup("www.test").ips(), [FIRST]);
}

#[test]
fn a_backups_denial_does_not_displace_an_answer_that_may_be_served_stale() {
    for mode in ["verify", "immediate"] {
        let (mut first, public) = (Upstream::answering(FIRST), public());
        let cache = format!("cache 1 {{\nserve_stale 1h {mode}\n}}");
        let daemon = cached_in_order(&cache, &[&first, &public], IN_ORDER);
        daemon.lookup("db.private.test");
        first.stop();
        eventually("two denials", || {
            assert_eq!(daemon.lookup("db.private.test").ips(), [FIRST], "{mode}");
            public.count("db.private.test") >= 2
        });
    }
}

#[test]
fn the_fallback_waits_until_the_upstream_is_down() {
    let (first, fallback) = (Upstream::silent(), Upstream::answering(THIRD));
    let daemon =
        Daemon::forwarding_to(&first).override_file(&format!("fallback {fallback}")).start();
    let reply = daemon.lookup("www.test");
    assert_eq!((reply.ips(), reply.ttl()), (vec![THIRD.to_owned()], 30));
    assert_eq!(daemon.upstream_row(".", &first)["state"], "down");
}

#[test]
fn a_short_outage_or_a_closed_tcp_port_does_not_open_the_fallback() {
    let (mut first, fallback) = (Upstream::answering(FIRST), Upstream::answering(THIRD));
    let daemon = Daemon::block(&stanza(&[&first], "max_fails 20; read_timeout 5s"))
        .override_file(&format!("fallback {fallback}"))
        .start();
    first.stop();
    let client = daemon.udp().send(&query("restart.test", A));
    sleep(Duration::from_millis(300));
    first.resume();
    assert_eq!(client.receive().ips(), [FIRST]);

    first.script(|request| match request.protocol {
        Protocol::Udp => request.answer(FIRST, 300).into(),
        Protocol::Tcp => Reply::HangUp,
    });
    assert_eq!(daemon.tcp().lookup("tcp.test").ips(), [FIRST]);
    assert!(fallback.queries().is_empty(), "{:?}", fallback.queries());
}

#[test]
fn adding_a_fallback_keeps_the_stale_answers_and_removing_it_drops_its_own() {
    let (mut first, fallback) = (Upstream::answering(FIRST), public());
    let daemon =
        cached_in_order("cache 1 {\nserve_stale 1h verify\n}", &[&first], "health_check 20ms");
    daemon.lookup("db.private.test");
    first.stop();
    daemon.edit_override(&format!("set --fallback {fallback}"));
    eventually("the fallback's answer", || daemon.lookup("www.test").ips() == [SECOND]);
    eventually("its denial", || {
        assert_eq!(daemon.lookup("db.private.test").ips(), [FIRST]);
        fallback.count("db.private.test") > 0
    });

    daemon.edit_override("unset --fallback");
    eventually("its answer to go", || daemon.lookup("www.test").response_code == ServFail);
    assert_eq!(daemon.lookup("db.private.test").ips(), [FIRST]);
}

#[test]
fn the_denial_is_used_once_the_earlier_upstream_times_out() {
    let (silent, denying) = (Upstream::silent(), Upstream::new(reply_by_name));
    let daemon = forwarding(&[&silent, &denying], "policy sequential; read_timeout 700ms");
    assert_eq!(daemon.lookup("nxdomain.test").response_code, NXDomain);
}

#[test]
fn a_refusal_moves_on_to_the_next_upstream() {
    let working = Upstream::answering(SECOND);
    let daemon = forwarding(&[&free_address(), &free_address(), &working], IN_ORDER);
    assert_eq!(daemon.lookup("udp.test").ips(), [SECOND]);
    assert_eq!(daemon.tcp().lookup("tcp.test").ips(), [SECOND]);
}

#[test]
fn a_refusal_from_the_only_upstream_is_reported_as_one() {
    let daemon = forwarding(&[&free_address()], IN_ORDER);
    let reply = daemon.lookup("a.test");
    assert_eq!((reply.response_code, reply.recursion_available), (ServFail, true));
    let line = daemon.wait_for_log("[ERROR] plugin/errors: 2 a.test. A: ");
    assert!(line.contains("refused"), "{line}");
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn an_upstream_without_a_route_or_an_interface_is_passed_over() {
    in_namespace(|| {
        let working = Upstream::answering(SECOND);
        let daemon = forwarding(&[&"10.200.0.1", &"fe80::1%absent0", &working], IN_ORDER);
        assert_eq!(daemon.lookup("udp.test").ips(), [SECOND]);
        assert_eq!(daemon.tcp().lookup("tcp.test").ips(), [SECOND]);
    });
}

#[test]
fn putting_unordered_upstreams_in_order_drops_the_seconds_cached_replies() {
    let (first, public) = (Upstream::answering(FIRST), public());
    let daemon = cached_in_order("cache", &[&first, &public], "policy round_robin");
    let denied = wait_for("a denial", || {
        Some(fresh_name("private.test"))
            .filter(|name| daemon.lookup(name).response_code == NXDomain)
    });
    daemon.edit_override(&format!("set {first} {public}"));
    eventually("the first one's answer", || daemon.lookup(&denied).ips() == [FIRST]);
}
