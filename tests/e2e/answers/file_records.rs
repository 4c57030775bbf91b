//! What `file` makes of the rarer records and lines of a zone.

use hickory_proto::rr::RecordType::{DS, HTTPS, SVCB, Unknown};

use super::*;

const HEAD: &str = "$TTL 60\n@ SOA ns admin 1 1 1 1 1\n@ NS ns\nns A 192.0.2.53\n";

/// After [`HEAD`]. CoreDNS is asked the same in `differential`.
pub const RARER: &str = r#"mx MX 1 one
mx MX 2 two
mx MX 3 one
srv SRV 0 0 1 one
srv SRV 0 0 1 two
*.any MX 1 two
to-mx CNAME mx
sub NS a.sub
sub NS b.sub
a.sub A 192.0.2.11
b.sub A 192.0.2.12
one A 192.0.2.1
two A 192.0.2.2
two AAAA 2001:db8::2
w HTTPS 1 one alpn="h2,h3" port=8443 ipv4hint=192.0.2.1,192.0.2.9 mandatory=port,alpn
w HTTPS 2 two key65400=x
w SVCB 0 @
old DNAME new
old TXT "own"
x.new A 192.0.2.3
both CNAME one
both TXT "hidden"
out CNAME host.other.test.
host.other.test. A 192.0.2.4
$GENERATE 8-12/2 g${1,3,x} 60 A 192.0.2.$
misc RP @ one
misc AFSDB 1 one
misc KX 1 @
misc NAPTR 1 2 "u" "E2U+sip" "!^.*$!sip:a@b!" One
misc PTR My\ Printer
misc CAA 0 issue "ca.test; a=b"
misc URI 1 2 "https://a.test/"
misc LOC 52 22 23.5 N 4 53 32 E -2.00m 25m 1000m
misc SSHFP 1 2 00ff ( 11 )
misc TLSA 3 1 1 00FF
misc CERT PGP 0 0 AQID
misc EUI48 00-00-5e-00-53-2a
misc CSYNC 1 3 A NS AAAA
"#;

/// The signatures are not real: a server only hands them out.
pub const SIGNED: &str = "@ RRSIG SOA 13 2 60 20400101000000 20200101000000 1 @ AQID
@ RRSIG NS 13 2 60 20400101000000 20200101000000 1 @ AQID
@ DNSKEY 257 3 13 AQID BAUG
@ NSEC ns NS SOA RRSIG NSEC DNSKEY
@ RRSIG NSEC 13 2 60 20400101000000 20200101000000 1 @ AQID
ns RRSIG A 13 3 60 20400101000000 20200101000000 1 @ AQID
ns NSEC safe A RRSIG NSEC
safe NS ns.example.
safe DS 1 13 2 00ff
safe RRSIG DS 13 3 60 20400101000000 20200101000000 1 @ AQID
safe NSEC unsafe NS DS RRSIG NSEC
unsafe NS ns.example.
unsafe NSEC *.w NS RRSIG NSEC
*.w A 192.0.2.7
*.w RRSIG A 13 3 60 20400101000000 20200101000000 1 @ AQID
*.w NSEC @ A RRSIG NSEC
";

pub fn zone(records: &str) -> String {
    format!("{HEAD}{records}")
}

fn serve(records: &str) -> Daemon {
    Daemon::block("file db z.test").file("db", &zone(records)).start()
}

fn addresses(records: &[Record]) -> Vec<String> {
    records.iter().filter_map(|it| Some(it.data.ip_addr()?.to_string())).collect()
}

#[test]
fn names_in_data_are_relative_to_the_origin() {
    let daemon = serve(RARER);
    assert!(daemon.ask(&query("w.z.test", HTTPS)).data()[0].starts_with("1 one.z.test. "));
    assert_eq!(daemon.ask(&query("w.z.test", SVCB)).data(), ["0 z.test."]);
    let reply = daemon.ask(&query("misc.z.test", Unknown(17)));
    let RData::Unknown { rdata, .. } = &reply.answers[0].data else { panic!("{reply}") };
    assert_eq!(rdata.anything, b"\x01z\x04test\0\x03one\x01z\x04test\0");
}

#[test]
fn every_target_has_its_addresses_added_once() {
    let daemon = serve(RARER);
    let both = ["192.0.2.1", "192.0.2.2", "2001:db8::2"];
    for (host, kind) in [("mx", MX), ("to-mx", MX), ("srv", SRV), ("w", HTTPS)] {
        let reply = daemon.ask(&query(&format!("{host}.z.test"), kind));
        assert_eq!(addresses(&reply.additionals), both, "{host}");
    }
    assert_eq!(addresses(&daemon.ask(&query("a.any.z.test", MX)).additionals), both[1..]);
    assert_eq!(addresses(&daemon.lookup("sub.z.test").additionals), ["192.0.2.11", "192.0.2.12"]);
}

#[test]
fn a_dname_redirects_the_names_below_its_owner() {
    let long = "a".repeat(63);
    let daemon = serve(&format!("{RARER}via CNAME x.old\nlong DNAME {long}.{long}.{long}\n"));
    let data = |name, kind| daemon.ask(&query(name, kind)).data();
    let reply = daemon.lookup("x.old.z.test");
    assert_eq!(reply.answers[0].name, name("old.z.test"));
    assert_eq!(u16::from(reply.answers[0].record_type()), 39);
    assert_eq!(reply.data()[1..], ["x.new.z.test.", "192.0.2.3"]);
    assert_eq!(data("x.old.z.test", CNAME)[1..], ["x.new.z.test."]);
    assert_eq!(data("old.z.test", TXT), ["own"]);
    assert_eq!(daemon.lookup("via.z.test").ips(), ["192.0.2.3"]);
    assert_eq!(daemon.lookup("y.old.z.test").response_code, NXDomain);
    assert_eq!(daemon.lookup(&format!("{long}.long.z.test")).response_code, ResponseCode::YXDomain);
}

#[test]
fn every_circle_of_aliases_is_a_failure() {
    let daemon = serve("*.w CNAME x.w\na CNAME b\nb CNAME a\nsame DNAME same\ngrow DNAME a.grow\n");
    for host in ["a.w", "x.w", "a", "x.same", "x.grow"] {
        let reply = daemon.ask(&query(&format!("{host}.z.test"), A).with_edns(1232));
        assert_eq!(reply.response_code, ServFail, "{host}");
        assert!(reply.extended_error().unwrap().1.contains("circle"), "{host}");
    }
    assert_eq!(daemon.ask(&query("a.w.z.test", CNAME)).data(), ["x.w.z.test."]);
}

#[test]
fn an_alias_prefers_a_closer_zone_to_a_wildcard() {
    let daemon = Daemon::block("file db z.test\nfile inner in.z.test")
        .file("db", &zone("* A 192.0.2.1\nwww CNAME ns.in\nwild CNAME other\n"))
        .file("inner", HEAD)
        .start();
    assert_eq!(daemon.lookup("www.z.test").ips(), ["192.0.2.53"]);
    assert_eq!(daemon.lookup("wild.z.test").ips(), ["192.0.2.1"]);
}

#[test]
fn doubtful_records_are_served_with_a_warning_that_has_their_line() {
    let text = "other.test. 60 SOA ns admin 1 1 1 1 1\n@ NS ns\n@ CNAME a\na A 192.0.2.1\n\
        b CNAME c.other.test.\nc.other.test. A 192.0.2.2\nd CH TXT x\ne TXT \"one\ntwo\"\nbücher A 192.0.2.3\n";
    let daemon = Daemon::block("file db z.test").file("db", text).start();
    for warning in [
        "db:1: `other.test.` has the SOA, but the zone is z.test.",
        "db:3: `z.test.` has a CNAME and another record",
        "db:6: `c.other.test.` is outside z.test.",
        "db:7: `d.z.test.` has a record of class CH, which is skipped",
        "db:8: `one` runs on into the next line",
    ] {
        daemon.wait_for_log(warning);
    }
    assert_eq!(daemon.lookup("z.test").data(), ["a.z.test.", "192.0.2.1"]);
    assert_eq!(daemon.ask(&query("z.test", NS)).data(), ["ns.z.test."]);
    assert_eq!(daemon.lookup("none.z.test").authorities[0].name, name("other.test"));
    assert_eq!(daemon.lookup("b.z.test").ips(), ["192.0.2.2"]);
    assert_eq!(daemon.lookup("c.other.test").response_code, Refused);
    assert_eq!(daemon.ask(&query("e.z.test", TXT)).data(), ["one\ntwo"]);
    assert_eq!(daemon.lookup("xn--bcher-kva.z.test").ips(), ["192.0.2.3"]);
}

#[test]
fn generated_records_fill_a_reply_as_far_as_it_goes() {
    let daemon = serve(
        "$GENERATE 1-20 few A 192.0.2.$\nfew A 192.0.2.1\n$GENERATE 1-4000 many TXT ${0,99}\n\
         $GENERATE 1-20 mx MX $ host$.a-long-name-that-compresses",
    );
    for (host, kind) in [("few.z.test", A), ("MX.Z.TEST", MX)] {
        let reply = daemon.ask(&query(host, kind).with_edns(600));
        assert_eq!((reply.truncation, reply.answers.len(), reply.ttl()), (false, 20, 60));
    }
    let reply = daemon.tcp().ask(&query("many.z.test", TXT));
    assert!(reply.truncation && reply.answers.len() > 500);
}

#[test]
fn a_signed_zone_gives_signatures_and_proofs_to_those_who_ask() {
    let daemon = serve(SIGNED);
    let outline = |records: &[Record]| {
        let each = records.iter().map(|it| format!("{} {}", it.name, it.record_type()));
        each.collect::<Vec<_>>().join(", ").replace(".z.test.", "").replace("z.test.", "@")
    };
    let (servers, soa) = ("@ NS, @ RRSIG", "@ SOA, @ RRSIG");
    let cases = [
        ("ns", A, "ns A, ns RRSIG", servers.to_owned()),
        ("ns", TXT, "", format!("{soa}, ns NSEC")),
        ("other", A, "", format!("{soa}, ns NSEC, @ NSEC, @ RRSIG")),
        ("w", A, "", format!("{soa}, unsafe NSEC")),
        ("a.w", A, "a.w A, a.w RRSIG", format!("{servers}, *.w NSEC")),
        ("a.w", TXT, "", format!("{soa}, *.w NSEC")),
        ("a.safe", A, "", "safe NS, safe DS, safe RRSIG".to_owned()),
        ("safe", DS, "safe DS, safe RRSIG", servers.to_owned()),
        ("a.unsafe", A, "", "unsafe NS, unsafe NSEC".to_owned()),
    ];
    for (host, kind, answers, authorities) in cases {
        let question = query(&format!("{host}.z.test"), kind);
        let plain = daemon.ask(&question);
        assert!(plain.all_sections().all(|it| !matches!(it.record_type().into(), 46_u16 | 47)));
        let reply = daemon.ask(&question.with_dnssec_ok());
        assert_eq!([outline(&reply.answers), outline(&reply.authorities)], [answers, &authorities]);
    }
}

#[test]
fn smart_quotes_around_a_text_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("db", "@ 60 SOA ns admin 1 1 1 1 60\nfine TXT \"“a”\"\nt TXT “v=spf1 -all”\n");
    let output = sandbox.check_block("file db test").success().says("db:3").says("smart quote");
    assert!(!output.output().contains("db:2"));
}
