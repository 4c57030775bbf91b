//! The directives that make their own replies.

use std::time::Duration;

use hickory_proto::rr::DNSClass;

use super::differences::*;
use super::*;

#[test]
#[ignore = "needs coredns"]
fn hosts() {
    let file = "192.0.2.1 one.test Alias.test # note\n2001:db8::1 one.test\n192.0.2.2 two.test\n\
        bad line.test\nfe80::1%lo scoped.test\n192.0.2.4 outside.example";
    let corefile =
        ".:@port {\nbind 127.0.0.1\nhosts hosts test {\n192.0.2.9 two.test\nttl 60\n}\n}";
    let pair = ServerPair::start(corefile, &[("hosts", file)]);
    let names =
        ["One.test", "alias.test", "two.test", "line.test", "scoped.test", "outside.example"];
    pair.assert_all_same(&[], &names, &[A, AAAA, TXT, PTR]);
    let reverse = ["1.2.0.192.in-addr.arpa", "9.2.0.192.in-addr.arpa", "4.2.0.192.in-addr.arpa"];
    pair.assert_all_same(&[], &reverse, &[PTR, A]);
}

#[test]
#[ignore = "needs coredns"]
fn template() {
    let pair = ServerPair::block(
        r#"template IN A ip.test {
            match ^ip-(?P<c>[0-9]+)-([0-9]+)\.
            answer "{{ .Name }} 60 {{ .Class }} {{ .Type }} 10.0.{{ .Group.c }}.{{ index .Match 2 }}"
            authority "{{ .Zone }} IN NS ns.{{ .Zone }}"
            additional "ns.{{ .Zone }} 1h A 192.0.2.53"
            fallthrough
        }
        template IN TXT ip.test {
            answer "{{ .Name }} TXT \"{{ .Name }} here\" {{ .Question.Qtype }}" "relative MX 5 mail"
        }
        template IN ANY strict.test {
            match ^yes
        }
        template ANY ANY test {
            rcode NXDOMAIN
            authority "{{ .Zone }} 60 IN SOA ns.test. admin.test. (1 1h 60 60 60)"
        }"#,
    );
    let names = [
        "IP-1-2.ip.test",
        "ip-1-999.ip.test",
        "other.ip.test",
        "yes.strict.test",
        "a.test",
        "example",
    ];
    pair.assert_all_same(&[], &names, &[A, AAAA, TXT, RecordType::ANY]);
    pair.assert_same(&odd_query(b"a\"; (\\\n", "ip.test", TXT));

    // When no expression matches, 1.8.4 never replies. Later versions give SERVFAIL.
    let unmatched = query("no.strict.test", A);
    assert!(pair.coredns.udp().timeout(Duration::from_millis(300)).try_ask(&unmatched).is_none());
    assert_eq!(pair.unloop.ask(&unmatched).response_code, ServFail);
}

#[test]
#[ignore = "needs coredns"]
fn file() {
    let corefile = ".:@port {\nbind 127.0.0.1\nfile db zone.test\n}";
    let pair = ServerPair::start(corefile, &[("db", file::ZONE)]);
    let hosts = [
        "",
        "MAIL.",
        "my_key.",
        "_s._tcp.",
        "_tcp.",
        "missing.",
        "a.wild.",
        "a.b.wild.",
        "own.wild.",
        "sub.",
        "a.sub.",
    ];
    for host in hosts {
        let kinds = [A, AAAA, MX, NS, SOA, SRV, TXT, CNAME, RecordType::ANY];
        pair.assert_all_same(&[], &[&format!("{host}zone.test")], &kinds);
    }
    pair.assert_all_same(&[], &["www.zone.test"], &[A, AAAA, CNAME]);
    pair.assert_same(&query("sub.zone.test", RecordType::DS));
    pair.assert_same_except(&[ALIAS_WITHOUT_DATA_HAS_AN_SOA], &query("www.zone.test", TXT));
    pair.assert_same_except(&[DANGLING_ALIAS_HAS_AN_SOA], &query("dangling.zone.test", A));
    pair.assert_same_except(&[FILE_REFUSES_OTHER_ZONES], &query("other.test", A));
}

#[test]
#[ignore = "needs coredns"]
fn file_with_rarer_records() {
    let corefile = ".:@port {\nbind 127.0.0.1\nfile db z.test\n}";
    let pair = ServerPair::start(corefile, &[("db", &file_records::zone(file_records::RARER))]);
    // RP, AFSDB, KX, NAPTR, PTR, CAA, URI, LOC, SSHFP, TLSA, CERT, EUI48 and CSYNC.
    let kinds = [17, 18, 36, 35, 12, 257, 256, 29, 44, 52, 37, 108, 62].map(RecordType::from);
    pair.assert_all_same(&[], &["misc.z.test"], &kinds);
    pair.assert_all_same(&[], &["w.z.test"], &[RecordType::SVCB]);
    pair.assert_all_same(&[], &["srv.z.test"], &[SRV]);
    let names = ["x.old", "old", "both", "out", "a.sub", "g009", "g00a", "g00d"];
    for name in names.map(|host| format!("{host}.z.test")) {
        pair.assert_all_same(&[], &[&name], &[A, CNAME]);
    }
}

#[test]
#[ignore = "needs coredns"]
fn auto_with_a_signed_zone() {
    let corefile = ".:@port {\nbind 127.0.0.1\nauto {\ndirectory zones\n}\n}";
    let zone = file_records::zone(file_records::SIGNED);
    let pair = ServerPair::start(corefile, &[("zones/db.z.test", &zone)]);
    for host in ["", "ns.", "w.", "a.w.", "safe.", "a.safe."] {
        for kind in [A, TXT, SOA, NS, RecordType::DS, RecordType::DNSKEY] {
            let question = query(&format!("{host}z.test"), kind);
            pair.assert_same(&question);
            pair.assert_same(&question.with_dnssec_ok());
        }
    }
}

#[test]
#[ignore = "needs coredns"]
fn autopath_over_hosts() {
    let corefile =
        ".:@port {\nbind 127.0.0.1\nautopath search\nhosts /dev/null {\n192.0.2.1 a.two.test\n}\n}";
    let pair = ServerPair::start(corefile, &[("search", "search one.test two.test\n")]);
    pair.assert_all_same(&[], &["a.one.test", "b.one.test", "a.two.test"], &[A, AAAA]);
}

#[test]
#[ignore = "needs coredns"]
fn local() {
    let pair = ServerPair::block("local");
    let names = [
        "localhost",
        "LocalHost.corp.test",
        "0.in-addr.arpa",
        "127.in-addr.arpa",
        "255.in-addr.arpa",
        "1.0.0.127.in-addr.arpa",
        "2.0.0.127.in-addr.arpa",
        "localhost.0.in-addr.arpa",
        "other.test",
    ];
    pair.assert_all_same(&[], &names, &[A, AAAA, PTR, SOA, NS, TXT]);
    pair.assert_same_except(&[NAMES_UNDER_LOCALHOST_RESOLVE], &query("app.localhost", A));
}

#[test]
#[ignore = "needs coredns"]
fn acl_any_chaos_and_whoami() {
    let mut pair = ServerPair::block(
        "acl closed.test {\nallow type TXT\nfilter type AAAA\nblock net 127.0.0.0/8\n}
        any\nchaos v1 someone\nwhoami",
    );
    // Each query comes from another port.
    pair.normalise = |reply| {
        for record in &mut reply.additionals {
            if let RData::SRV(service) = &mut record.data {
                service.port = 0;
            }
        }
    };
    pair.assert_all_same(&[], &["a.test", "."], &[A, RecordType::ANY]);
    for name in ["version.bind", "version.server", "hostname.bind", "id.server", "authors.bind"] {
        pair.assert_same(&in_class(DNSClass::CH, query(name, TXT)));
    }
    for kind in [A, AAAA, TXT] {
        pair.assert_same(&query("closed.test", kind));
    }
    for kind in [A, AAAA] {
        pair.assert_same_except(
            &[ACL_GIVES_AN_EXTENDED_ERROR],
            &query("closed.test", kind).with_edns(1232),
        );
    }
}
