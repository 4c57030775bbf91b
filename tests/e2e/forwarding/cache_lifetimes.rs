//! The TTLs that clients see, and expiry.

use super::*;

#[track_caller]
fn assert_first_ttls(cache: &CachingDaemon, expected: &[(&str, u32)]) {
    for &(name, ttl) in expected {
        let reply = cache.lookup(&format!("{name}.test"));
        let ttls: Vec<_> = reply.all_sections().map(|record| record.ttl).collect();
        assert_eq!(ttls, vec![ttl; ttls.len().max(1)], "{name}");
    }
}

#[test]
fn every_record_gets_the_lowest_ttl_within_the_default_bounds() {
    let expected = [
        ("answer.100", 100),
        ("alias.100", 100),
        ("answer.0", 5),
        ("answer.86400", 3600),
        ("nxdomain.1", 5),
        ("nxdomain.86400", 1800),
        ("nodata.86400", 1800),
    ];
    assert_first_ttls(&CachingDaemon::start("", "", reply_by_name), &expected);
}

#[test]
fn the_ttl_argument_caps_both_caches() {
    let expected = [("answer.100", 30), ("answer.10", 10), ("nxdomain.100", 30)];
    assert_first_ttls(&CachingDaemon::start("30", "", reply_by_name), &expected);
    assert_first_ttls(&CachingDaemon::start("2", "", reply_by_name), &[("answer.0", 2)]);
}

#[test]
fn success_and_denial_have_bounds_of_their_own() {
    let expected =
        [("answer.1", 60), ("answer.86400", 7200), ("nxdomain.1", 10), ("nxdomain.86400", 20)];
    let cache = CachingDaemon::start("30", "success 100 7200 60; denial 100 20 10", reply_by_name);
    assert_first_ttls(&cache, &expected);
}

#[test]
fn a_denial_lives_for_the_lesser_of_the_soas_ttl_and_minimum() {
    let cache = CachingDaemon::start("", "", |request| {
        let (ttl, minimum) = if request.name() == "minimum.test" { (900, 60) } else { (70, 900) };
        request.reply(NXDomain).add_authority(soa_record("test", ttl, minimum)).clone()
    });
    assert_first_ttls(&cache, &[("minimum", 60), ("ttl", 70)]);
}

#[test]
fn a_lifetime_of_0_stores_nothing() {
    let cache = CachingDaemon::start("", "success 100 3600 0; servfail 0", reply_by_name);
    assert!(!cache.keeps("answer.0.test"));
    assert!(!cache.keeps("servfail.test"));
}

#[test]
fn ttls_count_down_and_entries_expire() {
    let cache = CachingDaemon::start(
        "",
        "success 100 3600 0; denial 100 3600 0; servfail 1s",
        reply_by_name,
    );
    let short_lived = ["answer.1.test", "nxdomain.1.test", "servfail.test"];
    for name in ["answer.300.test"].iter().chain(&short_lived) {
        cache.lookup(name);
    }
    for name in short_lived {
        eventually(&format!("{name} to expire"), || !cache.holds(name));
    }
    eventually("a lower TTL", || cache.peek(&query("answer.300.test", A)).unwrap().ttl() < 300);
}

#[test]
fn keepttl_stops_the_countdown_but_not_expiry() {
    let cache = CachingDaemon::start("", "success 100 3600 0; keepttl", reply_by_name);
    cache.lookup("answer.300.test");
    cache.lookup("answer.2.test");
    eventually("expiry", || !cache.holds("answer.2.test"));
    assert_eq!(cache.peek(&query("answer.300.test", A)).unwrap().ttl(), 300);
}
