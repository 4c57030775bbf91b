//! Extended DNS Errors: our own, and those of upstreams.

use crate::support::*;

const EXTENDED_ERROR: u16 = 15;
const COOKIE: u16 = 10;

fn codes(reply: &Message) -> Vec<u16> {
    let options = reply.edns.iter().flat_map(|edns| edns.options().as_ref());
    let errors = options.filter(|(code, _)| u16::from(*code) == EXTENDED_ERROR);
    let data = errors.map(|(_, option)| Vec::<u8>::try_from(option).unwrap());
    data.map(|data| u16::from_be_bytes([data[0], data[1]])).collect()
}

#[test]
fn each_failure_of_our_own_says_why() {
    let (silent, closed) = (Upstream::silent(), free_address());
    let blocks = [
        ("silent", format!("forward . {silent} {{\nread_timeout 100ms\n}}"), ServFail, 22),
        ("cancelled", format!("cancel 50ms\nforward . {silent}"), ServFail, 22),
        ("closed", format!("forward . {closed}"), ServFail, 23),
        ("nowhere", "forward . ./empty.conf".into(), ServFail, 22),
        ("empty", "errors".into(), ServFail, 0),
        ("hosts", "hosts empty.conf".into(), ServFail, 0),
        ("template", "template IN A {\nrcode SERVFAIL\n}".into(), ServFail, 0),
        ("unmatched", "template IN A {\nmatch ^x$\n}".into(), ServFail, 0),
    ];
    let block = |(zone, body, ..): &(_, String, _, _)| {
        format!("{zone}.test:@port {{\nbind 127.0.0.1\n{body}\n}}\n")
    };
    let corefile: String = blocks.iter().map(block).collect();
    let daemon = Daemon::corefile(&corefile).file("empty.conf", "").start();

    let cases = blocks.iter().map(|&(zone, _, rcode, code)| (zone, rcode, code));
    for (zone, rcode, code) in cases.chain([("unserved", Refused, 20)]) {
        let plain = query(&format!("a.{zone}.test"), A);
        let reply = daemon.ask(&plain.clone().with_option(COOKIE, b"12345678"));
        assert_eq!((reply.response_code, codes(&reply)), (rcode, vec![code]), "{zone}");
        let (_, text) = reply.extended_error().unwrap();
        assert!(!text.is_empty() && !text.contains("127.0.0.1"), "{zone}: {text}");
        assert_eq!(reply.option(COOKIE).unwrap(), b"12345678");
        assert_eq!(daemon.ask(&plain).edns, None, "{zone}");
    }
}

#[test]
fn a_refusal_over_a_limit_names_the_limit() {
    let (upstream, gate) = Upstream::gated("192.0.2.1");
    let options = "{\nmax_concurrent 1\nread_timeout 1m\n}";
    let daemon = Daemon::block(&format!("forward . {upstream} {options}")).start();
    daemon.udp().connect().send(&query("a.held.test", A));
    upstream.wait_for_query("a.held.test");
    let reply = daemon.lookup("b.test");
    gate.open();
    assert_eq!(reply.response_code, Refused);
    assert_eq!(reply.extended_error(), Some((0, "over the limit of max_concurrent".into())));
}

#[test]
fn stale_answers_are_marked_in_every_mode() {
    for mode in ["immediate", "verify"] {
        let upstream = Upstream::new(|request| match &*request.name() {
            "gone.test" => request.deny(NXDomain, 1),
            _ => request.answer("192.0.2.1", 1),
        });
        let cache = format!("cache {{\nsuccess 99 9 0\ndenial 99 9 0\nserve_stale 1h {mode}\n}}");
        let alias = "template IN A alias.test {\nanswer \"{{ .Name }} 5 IN CNAME a.test.\"\n}";
        let corefile = format!(
            ".:@port {{\nbind 127.0.0.1\n{cache}\nforward . {upstream}\n}}\n\
             alias.test:@port {{\nbind 127.0.0.1\n{alias}\n}}\n"
        );
        let daemon = Daemon::corefile(&corefile).start();
        for name in ["a.test", "gone.test"] {
            assert_eq!(daemon.lookup(name).extended_error(), None);
        }
        upstream.script(|request| request.reply(Refused));

        for (name, rcode, code) in
            [("a.test", NoError, 3), ("gone.test", NXDomain, 19), ("alias.test", NoError, 3)]
        {
            eventually("a stale answer", || daemon.lookup(name).extended_error().is_some());
            let reply = daemon.lookup(name);
            assert_eq!((reply.response_code, codes(&reply)), (rcode, vec![code]), "{mode} {name}");
        }
        let plain = daemon.ask(&query("a.test", A));
        assert_eq!((plain.ips(), &plain.edns), (vec!["192.0.2.1".to_owned()], &None));
    }
}

#[test]
fn an_upstreams_error_is_passed_on_also_from_the_cache() {
    let upstream = Upstream::new(|request| match &*request.name() {
        "bogus.test" => request.reply(ServFail).with_option(EXTENDED_ERROR, b"\0\x06bad key"),
        _ => (request.answer_many(2).with_option(COOKIE, b"for the first client"))
            .with_option(EXTENDED_ERROR, b"\0\x04by policy"),
    });
    let directives = format!("loadbalance\ncache {{\nservfail 1m\n}}\nforward . {upstream}");
    let daemon = Daemon::block(&directives).start();

    assert_eq!(daemon.lookup("bogus.test").extended_error(), Some((6, "bad key".into())));
    assert_eq!(codes(&daemon.lookup("bogus.test")), [6, 13]);

    let first = daemon.lookup("forged.test");
    upstream.script(|request| request.reply(Refused));
    for reply in [first, daemon.lookup("forged.test"), daemon.tcp().lookup("forged.test")] {
        assert_eq!((reply.response_code, reply.answers.len()), (NoError, 2));
        assert_eq!(reply.extended_error(), Some((4, "by policy".into())));
        assert_eq!(reply.option(COOKIE), None);
        assert_eq!(reply.edns.unwrap().version(), 0);
    }
    let plain = daemon.ask(&query("forged.test", A));
    assert_eq!((plain.answers.len(), plain.edns), (2, None));
}

#[test]
fn an_extended_error_gives_way_to_records() {
    let upstream =
        Upstream::new(|request| request.answer_many(25).with_option(EXTENDED_ERROR, &[b'x'; 200]));
    let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    assert!(daemon.lookup("a.test").extended_error().is_some());
    let reply = daemon.ask(&query("a.test", A).with_edns(512));
    assert_eq!((reply.answers.len(), reply.truncation, reply.extended_error()), (25, false, None));
}

#[test]
fn an_answer_with_an_extended_error_survives_a_restart_as_a_stale_one() {
    let mut upstream = Upstream::new(|request| {
        request.answer("192.0.2.1", 300).with_option(EXTENDED_ERROR, b"\0\x04by policy")
    });
    let cache = "cache {\nserve_stale 1h verify\n}";
    let mut daemon = Daemon::block(&format!("{cache}\nforward . {upstream}")).start();
    daemon.lookup("a.test");
    daemon.signal(Signal::TERM);
    daemon.wait_for_exit();
    upstream.stop();
    daemon.restart();
    eventually("the saved answer", || daemon.lookup("a.test").ips() == ["192.0.2.1"]);
    assert_eq!(codes(&daemon.lookup("a.test")), [4, 3]);
}
