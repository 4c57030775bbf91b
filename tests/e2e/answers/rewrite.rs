use hickory_proto::rr::{DNSClass, rdata};

use super::*;

const LOCAL: u16 = 0xffee;
const SUBNET: u16 = 8;

/// Answers under the name asked for, and hands any EDNS options back.
fn upstream() -> Upstream {
    Upstream::new(|request| {
        let asked = request.name();
        let mut reply = match asked.split('.').next().unwrap() {
            "missing" => request.deny(NXDomain, 300),
            "alias" => {
                let address = address_record(&name("old.cdn.test"), 300, "192.0.2.1");
                request.reply_with([cname_record(&asked, "old.cdn.test"), address])
            }
            "new" => request.answer("192.0.2.2", 300),
            _ if request.kind() == SRV => {
                let service = rdata::SRV::new(0, 0, 80, name(&format!("pod.{asked}")));
                request.reply_with([record(&asked, 300, RData::SRV(service))])
            }
            _ => request.answer("192.0.2.1", 300),
        };
        reply.edns = request.message.edns.clone();
        reply
    })
}

fn serve(rules: &str) -> (Daemon, Upstream) {
    let upstream = upstream();
    (Daemon::block(&format!("{rules}\nerrors\nforward . {upstream}")).start(), upstream)
}

#[test]
fn each_kind_of_match_renames_the_question_and_the_client_gets_its_own_back() {
    let (daemon, _upstream) = serve(
        r"rewrite name a.test b.test
        rewrite name prefix old new
        rewrite name suffix .corp .example
        rewrite NAME substring mid centre
        rewrite name regex ^(.*)-(.*)\.test\.$ {2}.{1}.test
        rewrite name suffix .auto .test answer auto
        rewrite name prefix was is answer auto",
    );
    let cases = [
        ("A.test", "a.test."),
        ("old.test", "new.test."),
        ("older.test", "older.test."),
        ("x.corp", "x.example."),
        ("x.amid.test", "x.acentre.test."),
        ("x-y.test", "y.x.test."),
        ("x.auto", "x.auto."),
        ("was.test", "was.test."),
    ];
    for (asked, owner) in cases {
        let reply = daemon.lookup(asked);
        assert_eq!(reply.queries[0].name.to_ascii(), format!("{asked}."));
        assert_eq!(reply.answers[0].name.to_ascii(), owner);
    }
}

#[test]
fn answer_rules_edit_owners_and_values_on_cache_hits_too() {
    let (daemon, upstream) = serve(
        r"rewrite stop {
            name regex (.*)\.public\.test {1}.svc.test
            answer name (.*)\.svc\.test {1}.public.test
            answer value (.*)\.svc\.test {1}.public.test
        }
        cache",
    );
    assert_eq!(daemon.ask(&query("web.svc.test", SRV)).data(), ["0 0 80 pod.web.svc.test."]);
    upstream.script(|request| request.reply(Refused));

    let reply = daemon.ask(&query("web.public.test", SRV));
    assert_eq!(reply.answers[0].name, name("web.public.test"));
    assert_eq!(reply.data(), ["0 0 80 pod.web.public.test."]);
}

#[test]
fn rules_continue_until_one_stops() {
    let (daemon, upstream) = serve(
        "rewrite continue name a.test b.test
        rewrite continue type TXT A
        rewrite continue class CH IN
        rewrite continue ttl b.test 10-60
        rewrite name b.test c.test
        rewrite name c.test never.test",
    );
    let asked = in_class(DNSClass::CH, query("a.test", TXT));
    let reply = daemon.ask(&asked);
    assert_eq!(reply.queries, asked.queries);
    assert_eq!(lines(&reply.answers), ["a.test. 60 IN A 192.0.2.1"]);
    assert_eq!(upstream.queries()[0].message.queries, query("c.test", A).queries);
}

#[test]
fn ttls_are_set_or_clamped() {
    let (daemon, _upstream) = serve(
        "rewrite ttl set.test 7\nrewrite ttl prefix low 600-\nrewrite ttl regex ^high -30
        rewrite ttl suffix test 100-400",
    );
    for (asked, ttl) in [("set.test", 7), ("low.test", 600), ("high.test", 30), ("mid.test", 300)] {
        assert_eq!(daemon.lookup(asked).ttl(), ttl, "{asked}");
    }
}

#[test]
fn reply_codes_are_replaced_whoever_made_them() {
    let (daemon, _upstream) = serve(
        "rewrite rcode missing.test NXDOMAIN NOERROR
        rewrite rcode suffix example 3 BADCOOKIE
        rewrite rcode x.failing SERVFAIL NXDOMAIN
        template ANY ANY failing {\nrcode SERVFAIL\n}",
    );
    assert_eq!(daemon.lookup("missing.test").response_code, NoError);
    assert_eq!(daemon.lookup("missing.example").response_code, ResponseCode::BADCOOKIE);
    assert_eq!(daemon.lookup("found.example").response_code, NoError);
    assert_eq!(daemon.lookup("x.failing").response_code, NXDomain);
    assert_eq!(daemon.lookup("y.failing").response_code, ServFail);
}

#[test]
fn an_alias_is_retargeted_and_resolved_again() {
    let (daemon, _upstream) = serve("rewrite cname prefix old new");
    let expected = ["alias.test. 300 IN CNAME new.cdn.test.", "new.cdn.test. 300 IN A 192.0.2.2"];
    assert_eq!(lines(&daemon.lookup("alias.test").answers), expected);
    assert_eq!(daemon.lookup("plain.test").data(), ["192.0.2.1"]);
}

#[test]
fn an_alias_that_is_retargeted_at_itself_ends() {
    let (daemon, upstream) = serve("rewrite cname old.cdn.test alias.test");
    assert!(daemon.lookup("alias.test").ips().is_empty());
    assert!(upstream.count("alias.test") < 100);
}

#[test]
fn edns_options_are_added_replaced_removed_and_reverted() {
    let (daemon, upstream) = serve(
        "rewrite continue edns0 local set 0xffee 0xabcd revert
        rewrite continue edns0 local append 65001 {client_ip}
        rewrite continue edns0 local replace 65002 text
        rewrite continue edns0 local unset 65003
        rewrite continue edns0 nsid set
        rewrite edns0 subnet set 20 56 revert",
    );
    let sent = |name| upstream.queries_for(name).remove(0).message;

    let reply = daemon.udp().source("127.1.255.3").ask(&query("plain.test", A));
    assert!(reply.edns.is_none());
    let plain = sent("plain.test");
    assert_eq!(plain.option(LOCAL).unwrap(), [0xab, 0xcd]);
    assert_eq!(plain.option(65001).unwrap(), [127, 1, 255, 3]);
    assert_eq!(plain.option(65002), None);
    assert_eq!(plain.option(3).unwrap(), b"");
    assert_eq!(plain.option(SUBNET).unwrap(), [0, 1, 20, 0, 127, 1, 240]);

    let asked = query("own.test", A).with_dnssec_ok().with_option(LOCAL, b"mine");
    let reply = daemon.ask(&asked.with_option(65002, b"old").with_option(65003, b"secret"));
    let own = sent("own.test");
    assert!(own.edns.as_ref().unwrap().flags().dnssec_ok);
    assert_eq!(own.option(LOCAL).unwrap(), [0xab, 0xcd]);
    assert_eq!((own.option(65002), own.option(65003)), (Some(b"text".into()), None));
    assert_eq!((reply.option(LOCAL), reply.option(SUBNET)), (Some(b"mine".into()), None));
}

#[test]
fn an_invalid_new_name_is_a_logged_failure() {
    let (daemon, _upstream) = serve(r"rewrite name regex ^(.*)\.test {1}{1}.test");
    let long = format!("{}.test", "a".repeat(40));
    let reply = daemon.lookup(&long);
    assert_eq!((reply.response_code, &reply.queries[0].name), (ServFail, &name(&long)));
    daemon.wait_for_log("invalid name after rewrite");
}

#[test]
fn regular_expressions_have_their_meaning_in_go() {
    let (daemon, _upstream) = serve(
        r"rewrite name regex ^(\w{1,253})\.a\.test {1}.first
        rewrite name regex ^([\w-.]+)\.b\.test {1}.second
        rewrite name regex ^\Qx.{\E(\142)[a[&&]\. {1}.third
        rewrite cname regex ^OLD\.(\D+) new.{1}",
    );
    let owner = |asked| daemon.lookup(asked).answers[0].name.to_string();
    assert_eq!(owner("w_1.a.test"), "w_1.first.");
    assert_eq!(owner("c-d.e.b.test"), "c-d.e.second.");
    let odd = Name::from_labels([&b"x"[..], b"{b&", b"test"]).unwrap();
    let mut question = query("test", A);
    question.queries[0].name = odd;
    assert_eq!(daemon.ask(&question).answers[0].name, name("b.third"));
    assert_eq!(daemon.lookup("alias.test").data(), ["new.cdn.test.", "192.0.2.2"]);
}

#[test]
fn mistakes_are_named() {
    assert_refused(&[
        ("rewrite stop", "usage: rewrite [continue|stop] FIELD"),
        ("rewrite nmae a b", "did you mean `name`?"),
        ("rewrite name a", "wrong number of arguments for a `name` rule"),
        ("rewrite name sufix a b", "did you mean `suffix`?"),
        ("rewrite name regex ( b", "not a regular expression"),
        ("rewrite name regex (a) {2}", "has no group 2"),
        ("rewrite name exact a b c d", "unknown word `c`"),
        ("rewrite name regex a b answer", "unknown kind of answer rule"),
        ("rewrite name regex a b answer name c", "takes REGEX and TO"),
        ("rewrite name regex a b answer auto answer name b a", "exclude each other"),
        ("rewrite answer name a b", "must follow a `name` rule"),
        ("rewrite ttl a 9-1", "`9-1` is not a TTL"),
        ("rewrite rcode a NXDOMAIN 24", "from 0 to 23"),
        ("rewrite edns0 local set 65536 a", "not a 16-bit option code"),
        ("rewrite edns0 local set 1 0xabc", "not whole bytes in hex"),
        ("rewrite edns0 local set 1 {/city}", "unknown variable"),
        ("rewrite edns0 subnet set 33 64", "from 0 to 32"),
    ]);
}
