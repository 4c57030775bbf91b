//! The directives that do one small thing.

use hickory_proto::rr::{DNSClass, rdata};

use super::*;

#[test]
fn any_answers_only_type_any() {
    let daemon = Daemon::block("any\nwhoami").start();
    let reply = daemon.ask(&query("a.test", RecordType::ANY));
    let expected = RData::HINFO(rdata::HINFO::new("ANY obsoleted".into(), "See RFC 8482".into()));
    assert_eq!((&reply.answers[0].data, reply.ttl()), (&expected, 8482));
    assert!(daemon.lookup("a.test").answers.is_empty());
}

#[test]
fn whoami_gives_the_address_port_and_protocol() {
    let daemon = Daemon::block("whoami").start();
    let connection = daemon.tcp().source("127.0.0.5").connect();
    let port = connection.stream().local_addr().unwrap().port();
    let reply = connection.ask(&query("me.test", A));
    assert!(reply.authoritative && reply.answers.is_empty());
    let service = format!("_tcp.me.test. 0 IN SRV 0 0 {port} .");
    assert_eq!(lines(&reply.additionals), ["me.test. 0 IN A 127.0.0.5", &service]);

    let longest = format!("{}a", "a.".repeat(126));
    assert_eq!(daemon.lookup(&longest).additionals.len(), 1);
}

#[test]
fn chaos_names_the_version_host_and_authors() {
    let text = |daemon: &Daemon, name| daemon.ask(&in_class(DNSClass::CH, query(name, TXT))).data();
    let daemon = Daemon::block("chaos").start();
    assert_eq!(text(&daemon, "VERSION.bind"), [concat!("unloop-", env!("CARGO_PKG_VERSION"))]);
    let system = rustix::system::uname();
    assert_eq!(text(&daemon, "id.server"), [system.nodename().to_str().unwrap()]);

    let daemon = Daemon::block(&format!("chaos {} b a b\nwhoami", "v".repeat(300))).start();
    assert_eq!(text(&daemon, "version.server"), ["v".repeat(255)]);
    assert_eq!(text(&daemon, "authors.bind"), ["a", "b"]);
    assert!(text(&daemon, "other.bind").is_empty());
    assert!(daemon.ask(&query("version.bind", TXT)).answers.is_empty());
}

#[test]
fn nsid_replaces_the_upstreams_for_those_who_ask() {
    let upstream =
        Upstream::new(|request| request.answer("192.0.2.1", 60).with_option(NSID, b"up"));
    let daemon = Daemon::block(&format!("nsid node 7\ncache\nforward . {upstream}")).start();
    for _miss_then_hit in 0..2 {
        let reply = daemon.ask(&query("a.test", A).with_option(NSID, b""));
        assert_eq!(reply.option(NSID).unwrap(), b"node 7");
    }
    assert_eq!(daemon.lookup("a.test").option(NSID), None);
}

#[test]
fn header_changes_the_flags_of_queries_and_replies() {
    let upstream = Upstream::answering("192.0.2.1");
    let rules = "query clear rd\nresponse set AA ra\nresponse clear ra";
    let daemon = Daemon::block(&format!("header {{\n{rules}\n}}\nforward . {upstream}")).start();
    let reply = daemon.lookup("a.test");
    assert!(reply.authoritative && !reply.recursion_available);
    assert!(!upstream.queries()[0].message.recursion_desired);

    let daemon = Daemon::block("header {\nresponse set ra\nresponse clear aa\n}\nwhoami").start();
    let reply = daemon.lookup("a.test");
    assert!(!reply.authoritative && reply.recursion_available);
}

#[test]
fn minimal_trims_answers_but_not_denials_or_referrals() {
    let upstream = Upstream::new(|request| {
        let mut reply = match request.name().as_str() {
            "missing.test" => return request.deny(NXDomain, 60),
            "referral.test" => request.reply(NoError),
            _ => request.answer("192.0.2.1", 60),
        };
        reply.add_authority(record("test", 60, RData::NS(rdata::NS(name("ns.test")))));
        reply.add_additional(address_record(&name("ns.test"), 60, "192.0.2.53"));
        reply
    });
    let daemon = Daemon::block(&format!("minimal\nforward . {upstream}")).start();
    let counts = |name| {
        let reply = daemon.lookup(name);
        [reply.answers.len(), reply.authorities.len(), reply.additionals.len()]
    };
    assert_eq!(counts("a.test"), [1, 0, 0]);
    assert_eq!(counts("missing.test"), [0, 1, 0]);
    assert_eq!(counts("referral.test"), [0, 1, 1]);
}

#[test]
fn local_keeps_localhost_and_its_reverse_zones_here() {
    let daemon = DaemonWithMetrics::start("local\nwhoami", &[]);
    for host in ["localhost", "app.localhost", "LocalHost.corp.test"] {
        assert_eq!(lines(&daemon.lookup(host).answers), [format!("{host}. 604800 IN A 127.0.0.1")]);
        assert_eq!(daemon.ask(&query(host, AAAA)).ips(), ["::1"]);
    }
    assert_eq!(daemon.metric("coredns_local_localhost_requests_total", &[]), Some(4.0));
    assert_eq!(daemon.ask(&query("1.0.0.127.in-addr.arpa", PTR)).data(), ["localhost."]);
    let denial = daemon.ask(&query("2.0.0.127.in-addr.arpa", PTR));
    assert_eq!(
        (denial.response_code, &denial.authorities[0].name),
        (NXDomain, &name("127.in-addr.arpa"))
    );

    let daemon = Daemon::block("local {\nlocalhost_prefix off\n}\nwhoami").start();
    assert!(daemon.lookup("localhost.corp.test").answers.is_empty());
    assert_eq!(daemon.lookup("app.localhost").ips(), ["127.0.0.1"]);
}

#[test]
fn mistakes_are_named() {
    assert_refused(&[
        ("any thing", "wrong number of arguments for `any`"),
        ("minimal {\nmore\n}", "`minimal` takes no options"),
        ("local {\nlocalhost_prefix no\n}", "unknown value `no`"),
        ("header", "`header` changes nothing"),
        ("header {\nset aa\n}", "unknown selector `set`"),
        ("header {\nresponse set tc\n}", "unknown flag `tc`"),
    ]);
}

#[test]
fn trace_loads_with_a_warning() {
    check_block("trace Zipkin 127.0.0.1:9411 {\nevery 100\nclient_server\n}\nwhoami")
        .says("`trace` has no effect")
        .success();
    assert_refused(&[
        ("trace jaeger a", "unknown kind of endpoint"),
        ("trace {\nevery\n}", "usage"),
    ]);
}

#[test]
fn rarer_words_of_coredns_load() {
    let lines = [
        "acl {\nblock type MAILB MINFO NXNAME\n}",
        "rewrite rcode a.test NOTIMPL BADSIG",
        "rewrite edns0 subnet set 0x18 0o70",
        "cache {\nsuccess -1\nserve_stale\nserve_stale_policy PREFER_POSITIVE\n}",
    ];
    check_block(&lines.join("\n")).success();
}
