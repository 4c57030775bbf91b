//! `prefetch` and `serve_stale`.

use std::thread::sleep;
use std::time::Duration;

use super::*;

/// A cache with these options, whose entry for `NAME` has just expired.
fn expired(options: &str) -> CachingDaemon {
    let cache = CachingDaemon::start("1", options, reply_by_name);
    assert_eq!(cache.lookup(NAME).ips(), [FIRST]);
    sleep(Duration::from_millis(1100));
    cache
}

const NAME: &str = "stale.test";

#[track_caller]
fn assert_stale(cache: &CachingDaemon, ttl: u32) {
    let reply = cache.lookup(NAME);
    assert_eq!(reply.ips(), [FIRST]);
    assert_eq!(reply.ttl(), ttl);
}

#[test]
fn a_popular_entry_is_refreshed_in_the_background_before_it_expires() {
    // With 90%, an entry of 10 s is due once it has 9 s left.
    let cache = CachingDaemon::start("10", "prefetch 3 1m 90%", reply_by_name);
    cache.lookup("unpopular.test");
    cache.lookup("popular.test");
    let (gate, asked_before) = (Gate::default(), cache.upstream.count("popular.test"));
    let held = gate.clone();
    cache.upstream.script(move |request| {
        held.wait();
        request.answer(SECOND, 300)
    });

    eventually("a refresh", || {
        assert_eq!(cache.lookup("popular.test").ips(), [FIRST]);
        cache.upstream.count("popular.test") > asked_before + 1
    });
    gate.open();
    assert_eq!(cache.lookup("unpopular.test").ips(), [FIRST]);
    eventually("the new answer", || cache.lookup("popular.test").ips() == [SECOND]);
    assert_eq!(cache.lookup("unpopular.test").ips(), [FIRST]);
}

#[test]
fn an_entry_with_most_of_its_life_left_is_not_refreshed() {
    let cache = CachingDaemon::start("", "prefetch 1", reply_by_name);
    cache.lookup("popular.test");
    cache.upstream.script(|request| request.answer(SECOND, 300));
    throughout(Duration::from_millis(200), || {
        assert_eq!(cache.lookup("popular.test").ips(), [FIRST]);
    });
}

#[test]
fn immediate_serves_the_stale_entry_and_refreshes_it_behind() {
    let cache = expired("serve_stale");
    cache.upstream.script(|request| request.answer(SECOND, 300));
    assert_stale(&cache, 0);
    eventually("the new answer", || cache.lookup(NAME).ips() == [SECOND]);
    assert_ne!(cache.status()["cache"]["served_stale"], 0);
}

#[test]
fn a_failed_refresh_leaves_the_entry_and_is_not_repeated_at_once() {
    let cache = expired("serve_stale 1h immediate 30 5m");
    cache.upstream.script(|request| request.reply(ServFail));
    let asked_before = cache.upstream.count(NAME);
    throughout(Duration::from_millis(400), || assert_stale(&cache, 30));
    eventually("a refresh", || cache.upstream.count(NAME) > asked_before);
    assert!(cache.upstream.count(NAME) <= asked_before + 2);
}

#[test]
fn verify_uses_the_stale_entry_only_when_the_upstream_has_no_answer() {
    let mut cache = expired("serve_stale 1h verify");
    for code in [ServFail, Refused] {
        cache.upstream.script(move |request| request.reply(code));
        assert_stale(&cache, 0);
    }
    cache.upstream.stop();
    assert_stale(&cache, 0);

    cache.upstream.script(|request| request.deny(NXDomain, 300));
    cache.upstream.resume();
    assert_eq!(cache.lookup(NAME).response_code, NXDomain);
}

#[test]
fn verify_waits_only_so_long_and_keeps_the_late_answer() {
    let cache = expired("serve_stale 1h verify 50ms 30 5m");
    let gate = Gate::default();
    let held = gate.clone();
    cache.upstream.script(move |request| {
        held.wait();
        request.answer(SECOND, 300)
    });
    let client = cache.udp().connect();
    let reply = client.ask(&query(NAME, A));
    assert_eq!((reply.ips(), reply.ttl()), (vec![FIRST.to_owned()], 30));

    gate.open();
    // On one socket, so that a second reply to the first query would show.
    eventually("the late answer", || client.ask(&query(NAME, A)).ips() == [SECOND]);
}

#[test]
fn an_entry_that_is_too_old_is_not_served() {
    let cache = CachingDaemon::start("1", "serve_stale 200ms", reply_by_name);
    cache.lookup(NAME);
    cache.upstream.script(|request| request.reply(Refused));
    eventually("the entry to go", || cache.lookup(NAME).response_code == Refused);
}

#[test]
fn prefer_positive_lets_a_stale_answer_beat_a_denial() {
    let options = ["serve_stale", "serve_stale; serve_stale_policy prefer_positive"];
    let [usual, preferring] = std::thread::scope(|scope| {
        options.map(|options| scope.spawn(|| expired(options))).map(|cache| cache.join().unwrap())
    });
    for cache in [&usual, &preferring] {
        cache.upstream.script(|request| request.deny(NXDomain, 300));
        assert_stale(cache, 0);
    }
    eventually("the denial", || usual.lookup(NAME).response_code == NXDomain);
    throughout(Duration::from_millis(200), || assert_stale(&preferring, 0));
}

#[test]
fn a_hit_during_a_refresh_does_not_keep_the_same_answer_from_renewing_the_entry() {
    let options = "success 9984 3600 0\nserve_stale 1h immediate 600";
    let cache = CachingDaemon::start("", options, |request| request.answer(FIRST, 1));
    cache.lookup(NAME);
    sleep(Duration::from_millis(1100));
    let gate = Gate::default();
    let held = gate.clone();
    cache.upstream.script(move |request| {
        held.wait();
        request.answer(FIRST, 300)
    });
    let asked = cache.upstream.count(NAME);
    (0..2).for_each(|_| assert_stale(&cache, 600));
    eventually("the refresh", || cache.upstream.count(NAME) > asked);
    // No later refresh is answered, so only the one that was held can renew the entry.
    cache.upstream.script(|_| None::<Message>);
    gate.open();
    eventually("a fresh answer", || cache.lookup(NAME).ttl() <= 300);
}

#[test]
fn a_query_without_rd_refreshes_nothing() {
    for mode in ["verify 1m 30 5m", "immediate 30 5m"] {
        let cache = expired(&format!("serve_stale 1h {mode}"));
        cache.upstream.script(|request| match request.message.recursion_desired {
            true => request.answer(SECOND, 300),
            false => request.reply(Refused),
        });
        assert_eq!(cache.ask(&without_recursion(NAME)).ips(), [FIRST]);
        eventually("the new answer", || cache.lookup(NAME).ips() == [SECOND]);
    }
}

#[test]
fn a_record_with_a_ttl_of_0_is_never_served_stale() {
    let cache = CachingDaemon::start("1", "serve_stale", reply_by_name);
    cache.lookup("answer.0.test");
    cache.upstream.script(|request| request.reply(Refused));
    eventually("the entry to go", || cache.lookup("answer.0.test").response_code == Refused);
}

#[test]
fn prefer_positive_also_holds_for_the_client_that_waits_for_the_refresh() {
    let scripts: [fn(&Request) -> Message; 4] = [
        |request| request.deny(NXDomain, 300),
        |request| request.deny(NoError, 300),
        |request| request.reply(NXDomain),
        |request| request.reply(NoError),
    ];
    let cache = expired("serve_stale 1h verify; serve_stale_policy prefer_positive");
    for script in scripts {
        cache.upstream.script(script);
        let asked = cache.upstream.count(NAME);
        eventually("a refresh", || {
            assert_stale(&cache, 0);
            cache.upstream.count(NAME) > asked
        });
    }
}
