//! What the cache keeps, under which key, and how a hit looks.

use hickory_proto::op::OpCode;
use hickory_proto::rr::DNSClass;
use hickory_proto::rr::rdata::NULL;

use super::*;

#[test]
fn answers_denials_and_upstream_failures_are_kept() {
    let cache = CachingDaemon::start("", "servfail 1m; success 100 3600 60", reply_by_name);
    for kind in ["answer", "alias", "empty", "nxdomain", "nodata", "servfail", "notimp"] {
        let question = query(&format!("{kind}.test"), A);
        let (miss, hit) = (cache.ask(&question), cache.peek(&question).expect(kind));
        assert_eq!(hit.response_code, miss.response_code, "{kind}");
        assert_eq!((hit.answers, hit.authorities), (miss.answers, miss.authorities), "{kind}");
    }
}

#[test]
fn incomplete_replies_and_refusals_are_not_kept() {
    let cache = CachingDaemon::start("", "", reply_by_name);
    for kind in ["refused", "bare-nxdomain", "dangling", "alias-to-nxdomain"] {
        assert!(!cache.keeps(&format!("{kind}.test")), "{kind}");
    }
}

#[test]
fn transfers_and_notifications_are_not_kept() {
    let cache = CachingDaemon::start("", "", |request| {
        request.reply_with([soa_record("zone.test", 300, 300)])
    });
    let mut notify = query("zone.test", SOA);
    notify.metadata.op_code = OpCode::Notify;
    for question in [query("zone.test", RecordType::IXFR), notify.clone()] {
        assert_eq!(cache.ask(&question).response_code, NoError);
        assert!(cache.peek(&question).is_none(), "{question}");
    }
    cache.ask(&query("zone.test", SOA));
    assert!(cache.peek(&notify).is_none(), "a notification was answered from the cache");
}

#[test]
fn an_answer_with_an_expired_signature_is_not_kept() {
    let cache = CachingDaemon::start("", "", |request| {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as u32;
        let expiry = if request.name() == "valid.test" { now + 9000 } else { now - 9000 };
        let fixed = [0, 1, 13, 2, 0, 0, 1, 44];
        let data = [&fixed[..], &expiry.to_be_bytes(), &(now - 90_000).to_be_bytes(), &[0; 8]];
        let rrsig = RData::Unknown { code: RecordType::RRSIG, rdata: NULL::with(data.concat()) };
        request.answer(FIRST, 300).add_answer(record(&request.name(), 300, rrsig)).clone()
    });
    assert!(cache.keeps("valid.test"));
    assert!(!cache.keeps("expired.test"));
}

#[test]
fn the_daemons_own_servfail_is_not_kept() {
    let mut cache = CachingDaemon::start("", "servfail 1m", reply_by_name);
    cache.upstream.stop();
    assert_eq!(cache.lookup("a.test").response_code, ServFail);
    cache.upstream.resume();
    assert_eq!(cache.lookup("a.test").ips(), [FIRST]);
}

#[test]
fn the_key_is_the_name_type_class_and_dnssec_flags() {
    let cache = CachingDaemon::start("", "", reply_by_name);
    cache.tcp().source("127.0.0.2").lookup("Key.Test");
    let changed = |edit: fn(&mut Message)| {
        let mut question = query("key.test", A);
        edit(&mut question);
        cache.peek(&question)
    };
    assert!(changed(|_| ()).is_some());
    assert!(changed(|question| question.metadata.recursion_desired = false).is_some());
    assert!(changed(|question| question.queries[0].query_type = AAAA).is_none());
    assert!(changed(|question| question.queries[0].query_class = DNSClass::CH).is_none());
    assert!(changed(|question| question.metadata.checking_disabled = true).is_none());
    assert!(cache.peek(&query("key.test", A).with_dnssec_ok()).is_none());
}

#[test]
fn only_the_zones_that_are_named_are_cached() {
    let cache = CachingDaemon::start("60 corp.test 10.0.0.0/8", "", reply_by_name);
    assert!(cache.keeps("a.corp.test") && cache.keeps("1.0.0.10.in-addr.arpa"));
    assert!(!cache.keeps("other.test"));
    assert_eq!(cache.lookup("other.test").ttl(), 300);
}

#[test]
fn a_ttl_with_a_unit_is_a_zone_and_gets_a_warning() {
    let cache = CachingDaemon::start("30s", "", reply_by_name);
    assert!(!cache.keeps("a.test"));
    assert!(cache.wait_for_log("[WARNING]").contains("Corefile:3"));
}

#[test]
fn disable_stops_storing_but_still_caps_ttls() {
    let cache =
        CachingDaemon::start("60", "disable success corp.test; disable denial", reply_by_name);
    assert!(cache.keeps("a.other.test"));
    for name in ["a.corp.test", "nxdomain.test", "nodata.test", "servfail.test"] {
        assert!(!cache.keeps(name), "{name}");
    }
    assert_eq!(cache.lookup("a.corp.test").ttl(), 60);
}

#[test]
fn a_hit_is_not_authoritative_and_keeps_the_upstreams_ra() {
    let cache = CachingDaemon::start("", "", |request| {
        let mut reply = reply_by_name(request);
        reply.metadata.authoritative = true;
        reply
    });
    assert!(cache.lookup("a.test").authoritative);
    let hit = cache.lookup("a.test");
    assert!(!hit.authoritative && hit.recursion_available);
}

#[test]
fn ad_is_shown_only_to_clients_that_ask_for_it() {
    let cache = CachingDaemon::start("", "", |request| {
        let mut reply = reply_by_name(request);
        reply.metadata.authentic_data = request.message.authentic_data;
        reply
    });
    let plain = query("signed.test", A);
    let mut asking = plain.clone();
    asking.metadata.authentic_data = true;
    for _misses_then_hits in 0..2 {
        assert!(!cache.ask(&plain).authentic_data);
        assert!(cache.ask(&asking).authentic_data);
        assert!(cache.ask(&plain.clone().with_dnssec_ok()).authentic_data);
    }
}

#[test]
fn one_clients_edns_options_are_never_stored() {
    let cache = CachingDaemon::start("", "", |request| {
        reply_by_name(request).with_option(COOKIE, b"cookie-1 and more").with_option(3, b"server-1")
    });
    let with_cookie = |cookie| query("a.test", A).with_option(COOKIE, cookie);
    assert_eq!(cache.ask(&with_cookie(b"cookie-1")).option(3), None);

    let hit = cache.peek(&with_cookie(b"cookie-2")).unwrap();
    assert_eq!(hit.option(COOKIE).unwrap(), b"cookie-2");
    assert!(cache.lookup("a.test").edns.unwrap().options().options.is_empty());
}

#[test]
fn a_reply_scoped_to_a_subnet_is_not_kept() {
    let cache = CachingDaemon::start("", "", by_subnet);
    assert_eq!(cache.ask(&from_subnet("a.test", 1)).ips(), [FIRST]);
    assert_eq!(cache.ask(&from_subnet("a.test", 2)).ips(), [SECOND]);
    assert!(!cache.holds("a.test"));
}

#[test]
fn signed_messages_bypass_the_cache() {
    let upstream = Upstream::new(|request| match request.message.additionals.is_empty() {
        true => request.answer(FIRST, 300).into(),
        false => Reply::Packets(vec![signed(&request.answer(SECOND, 300), 1)]),
    });
    let daemon = Daemon::block(&format!("cache 60\nforward . {upstream}")).start();
    for _before_and_after_it_is_cached in 0..2 {
        let reply = daemon.udp().ask_bytes(&signed(&query("a.test", A), 1)).unwrap();
        let reply = Message::from_vec(&reply).unwrap();
        assert_eq!((reply.ttl(), reply.additionals.len()), (300, 1));
        assert_eq!(reply.ips(), [SECOND]);
        assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);
    }
}

#[test]
fn large_replies_leave_a_full_cache_able_to_take_any_name() {
    let cache =
        CachingDaemon::start("", "success 1024", |request| match request.is_under("large.test") {
            true => request.answer_of_size(60_000),
            false => reply_by_name(request),
        });
    let client = cache.udp().connect();
    let fill = |count| {
        (0..count).for_each(|_| client.send(&query(&fresh_name("test"), A)));
        (0..count).for_each(|_| assert_eq!(client.receive().ips(), [FIRST]));
    };
    (0..22).for_each(|_| fill(50));
    for _ in 0..10 {
        cache.tcp().ask(&query(&fresh_name("large.test"), RecordType::NULL));
        fill(50);
    }
    assert!((0..100).all(|_| cache.keeps(&fresh_name("test"))));
}

#[test]
fn denials_are_bounded_and_do_not_evict_answers() {
    let cache = CachingDaemon::start("", "success 1024; denial 1024", reply_by_name);
    cache.lookup("kept.test");
    let client = cache.udp().connect();
    for _ in 0..50 {
        (0..50).for_each(|_| client.send(&query(&format!("nxdomain.{}", fresh_name("test")), A)));
        (0..50).for_each(|_| assert_eq!(client.receive().response_code, NXDomain));
    }
    let figures = &cache.status()["cache"];
    assert!((900..=1025).contains(&figures["entries"].as_u64().unwrap()), "{figures}");
    assert!(cache.holds("kept.test") && cache.keeps("nxdomain.newest.test"));
}

#[test]
fn an_empty_hit_has_aa_or_ra() {
    let cache = CachingDaemon::start("", "", |request| {
        let mut reply = request.deny(NoError, 300);
        (reply.metadata.authoritative, reply.metadata.recursion_available) = (true, false);
        reply
    });
    cache.lookup("a.test");
    assert!(cache.peek(&query("a.test", A)).unwrap().authoritative);
}

#[test]
fn an_address_for_some_other_name_is_not_kept_as_an_answer() {
    let cache = CachingDaemon::start("", "", |request| {
        let mut reply = request.reply_with([address_record(&name("other.test"), 300, FIRST)]);
        if request.name() == "alias.test" {
            reply.answers.insert(0, cname_record("alias.test", "target.test"));
        }
        reply
    });
    assert!(!cache.keeps("alias.test") && !cache.keeps("direct.test"));
    assert!(cache.keeps("other.test"));
}

#[test]
fn a_reply_to_a_query_without_rd_is_not_kept() {
    let cache = CachingDaemon::start("", "", reply_by_name);
    assert_eq!(cache.ask(&without_recursion("a.test")).ips(), [FIRST]);
    assert!(!cache.holds("a.test"));
    assert!(cache.keeps("a.test") && cache.peek(&without_recursion("a.test")).is_some());
}

#[test]
fn a_large_entry_is_whole_over_tcp_and_truncated_over_udp() {
    let cache = CachingDaemon::start("", "", |request| {
        let owner = &request.message.queries[0].name;
        let addresses =
            (0..1000).map(|n| address_record(owner, 300, &format!("10.0.{}.{}", n / 256, n % 256)));
        request.reply_with(addresses).add_authority(soa_record("test", 300, 300)).clone()
    });
    cache.tcp().lookup("a.test");
    let hit = cache.peek(&query("a.test", A).with_edns(1232)).unwrap();
    assert_eq!((hit.answers.len(), hit.authorities.len(), hit.truncation), (74, 0, true));
    assert_eq!(cache.tcp().lookup("a.test").answers.len(), 1000);
}
