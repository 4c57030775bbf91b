//! `unloop cache list` and `unloop cache flush`.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::*;

#[test]
fn list_shows_each_entry_with_its_upstream() {
    let (public, corp) = (Upstream::new(reply_by_name), Upstream::answering(SECOND));
    let daemon = Daemon::block(&format!(
        "cache {{\nsuccess 9984 3600 0\nserve_stale\n}}\nhosts none {{\n192.0.2.9 own.test\nfallthrough\n}}\n\
         forward corp.test {corp}\nforward . {public}"
    ))
    .start();
    daemon.run(&["cache", "list"]).success().says("No cached entry");
    for name in ["A.corp.test", "brief.1.test", "nxdomain.60.test", "own.test"] {
        daemon.lookup(name);
    }
    sleep(Duration::from_millis(1100));

    let fields = ["name", "type", "upstream", "stale", "rcode", "addresses"];
    let rows = cached(&daemon, &[]);
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| json!(fields.map(|field| &row[field])))),
        [
            json!(["a.corp.test.", "A", corp.to_string(), false, "NOERROR", [SECOND]]),
            json!(["brief.1.test.", "A", public.to_string(), true, "NOERROR", [FIRST]]),
            json!(["nxdomain.60.test.", "A", public.to_string(), false, "NXDOMAIN", []]),
            json!(["own.test.", "A", null, false, "NOERROR", ["192.0.2.9"]]),
        ]
    );
    assert!((200..300).contains(&rows[0]["ttl"].as_u64().unwrap()) && rows[1]["ttl"] == 0);
    let count = |arguments| cached(&daemon, arguments).len();
    assert_eq!(
        [&["a.CORP.test"][..], &["corp.test"], &["--zone", "corp.test"]].map(count),
        [1, 0, 1]
    );

    let table = daemon.run(&["cache", "list"]).success().says("stale").says("NXDOMAIN").stdout;
    assert!(table.lines().count() == 5 && table.lines().all(|line| line.len() <= 80), "{table}");
}

#[test]
fn a_name_stays_text_in_the_table() {
    let cache = CachingDaemon::start("", "", |request| request.reply(NoError));
    let mut question = query("a.test", A);
    question.queries[0].name = Name::from_labels([&b"\x1b[2J\n"[..], b"test"]).unwrap();
    cache.ask(&question);
    cache.run(&["cache", "list"]).success().says(r"\027[2j\010.test.");
    cache.run(&["cache", "flush", r"\027[2j\010.test."]).success().says("Flushed 1 entry");
}

#[test]
fn flush_takes_a_name_with_its_aliases_or_a_zone_or_everything() {
    let cache = CachingDaemon::start("", "", reply_by_name);
    for name in ["target.test", "under.target.test", "alias.test", "a.corp.test", "notcorp.test"] {
        cache.lookup(name);
    }
    cache.ask(&query("target.test", A).with_dnssec_ok());
    let flush = |words: &[&str]| {
        cache.run(&[&["cache", "flush", "--json"], words].concat()).success().json()["flushed"]
            .clone()
    };
    assert_eq!(flush(&["Target.test"]), 3);
    assert_eq!(flush(&["--zone", "corp.test"]), 1);
    assert_eq!(cached_names(&cache), ["notcorp.test.", "under.target.test."]);
    assert_eq!(flush(&[]), 2);
    assert!(!cache.holds("notcorp.test") && cache.keeps("notcorp.test"));
}

#[test]
fn a_reply_in_flight_is_not_stored_even_for_a_client_that_joins_it_later() {
    let (upstream, gate) = Upstream::gated(FIRST);
    let forward = stanza(&[&upstream], "read_timeout 1m");
    let daemon = Daemon::block(&format!("cache\n{forward}")).workers(1).start();
    let (early, question) = (daemon.udp().connect(), query("a.held.test", A));
    early.send(&question);
    upstream.wait_for_query("a.held.test");
    daemon.run(&["cache", "flush", "a.held.test"]).success();
    let late = daemon.udp().send(&question);
    daemon.lookup("marker.test");
    gate.open();
    assert_eq!([early.receive().ips(), late.receive().ips()], [[FIRST], [FIRST]]);
    assert_eq!(cached_names(&daemon), ["marker.test."]);
}

#[test]
fn a_listing_that_nobody_reads_holds_up_no_query_and_no_flush() {
    use std::io::{Read, Write};
    let cache = CachingDaemon::start("", "", reply_by_name);
    let long = format!("{0}.{0}.{0}.test", "x".repeat(60));
    (0..1500).for_each(|_| drop(cache.lookup(&fresh_name(&long))));
    let socket = cache.sandbox().path("state/control.sock");
    let mut stalled = std::os::unix::net::UnixStream::connect(socket).unwrap();
    stalled.write_all(b"cache-list {\"zone\":\".\"}\n").unwrap();
    stalled.read_exact(&mut [0]).unwrap();

    assert_eq!(cached(&cache, &[]).len(), 1500);
    assert!((0..20).all(|_| cache.keeps(&fresh_name("test"))));
    cache.run(&["cache", "flush"]).success().says("Flushed 1520 entries");
}

#[test]
fn bad_calls_name_their_cause() {
    let sandbox = Sandbox::new();
    for action in ["list", "flush"] {
        sandbox.run(&["cache", action]).expect_code(1).says("no daemon is running");
        sandbox.run(&["cache", action, "a..b"]).expect_code(2).says("empty label");
        sandbox.run(&["cache", action, "a", "--zone", "b"]).expect_code(2).says("cannot be used");
    }
}
