use super::*;

/// Answers by the name's first label.
fn upstream() -> Upstream {
    Upstream::new(|request| match (request.name().split('.').next().unwrap(), request.kind()) {
        ("absent", _) => request.deny(NXDomain, 60),
        ("both", AAAA) => request.answer("2001:db8::1", 300),
        ("broken", AAAA) | ("half", A) => request.reply(ServFail),
        ("neither", _) | (_, AAAA) => request.deny(NoError, 60),
        ("alias", _) => request.reply_with([
            cname_record(&request.name(), "target.test"),
            address_record(&name("target.test"), 30, "192.0.2.33"),
        ]),
        _ => request.answer("192.0.2.1", 900),
    })
}

#[test]
fn addresses_are_made_only_for_names_that_have_no_ipv6_one() {
    let upstream = upstream();
    let directives = format!("dns64 {{\nallow_ipv4\n}}\nforward . {upstream}");
    let daemon = DaemonWithMetrics::start(&directives, &[]);
    let ask = |name| daemon.ask(&query(name, AAAA).with_edns(1232));

    let made = ask("Four.test");
    assert_eq!(lines(&made.answers), ["Four.test. 60 IN AAAA 64:ff9b::c000:201"]);
    assert_eq!(made.queries[0].query_type, AAAA);
    assert!(made.recursion_available && made.edns.is_some());
    let alias = ask("alias.test");
    assert_eq!(alias.data(), ["target.test.", "64:ff9b::c000:221"]);
    assert_eq!(alias.answers[1].ttl, 30);
    assert_eq!(ask("broken.test").ttl(), 600);
    let neither = ask("neither.test");
    assert_eq!(
        (neither.response_code, neither.answers.len(), neither.authorities.len()),
        (NoError, 0, 1)
    );
    assert_eq!(ask("half.test").response_code, ServFail);
    assert_eq!(daemon.metric("coredns_dns64_requests_translated_total", &[]), Some(5.0));

    assert_eq!(ask("both.test").ips(), ["2001:db8::1"]);
    assert_eq!(ask("absent.test").response_code, NXDomain);
    assert_eq!((upstream.count("both.test"), upstream.count("absent.test")), (1, 1));
    assert_eq!(daemon.lookup("four.test").ips(), ["192.0.2.1"]);
}

#[test]
fn ipv4_clients_get_nothing_made_even_from_the_cache() {
    let upstream = upstream();
    let directives =
        format!("dns64 2001:db8:6400::/40 {{\ntranslate_all\n}}\ncache\nforward . {upstream}");
    let daemon = Daemon::block(&directives).start();
    let from_ipv6 =
        daemon.run(&["query", "both.test", "AAAA", "--client", "2001:db8::9", "--json"]);
    assert_eq!(from_ipv6.json()["answers"][0]["data"], "2001:db8:64c0:2:1::");
    assert_eq!(daemon.ask(&query("both.test", AAAA)).ips(), ["2001:db8::1"]);
}

#[test]
fn mistakes_are_named() {
    assert_refused(&[
        ("dns64 10.0.0.0/8", "not an IPv6 prefix"),
        ("dns64 64:ff9b::/95", "a multiple of 8"),
        ("dns64 {\nprefix\n}", "usage: prefix PREFIX"),
        ("dns64 {\ntranslate\n}", "unknown option"),
    ]);
}
