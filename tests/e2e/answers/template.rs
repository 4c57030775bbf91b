use super::*;

#[test]
fn fields_and_groups_are_filled_in() {
    let daemon = DaemonWithMetrics::start(
        r#"template IN A ip.test {
            match ^ip-(?P<c>[0-9]+)-([0-9]+)\. ^host-(?P<c>[0-9])([0-9])\.
            answer "{{ .Name }} 60 {{ .Class }} {{ .Type }} 10.0.{{ .Group.c }}.{{ index .Match 2 }}"
            authority "{{ .Zone }} IN NS ns.{{.Zone}}"
            additional "ns.{{ .Zone }} 1h A {{ .Remote }}" "n{{ index .Group \"c\" }} 5 TXT \"a b\" c"
        }"#,
        &[],
    );
    let reply = daemon.udp().source("127.0.0.7").lookup("IP-3-4.ip.test");
    assert!(reply.authoritative);
    assert_eq!(lines(&reply.answers), ["ip-3-4.ip.test. 60 IN A 10.0.3.4"]);
    assert_eq!(lines(&reply.authorities), ["ip.test. 3600 IN NS ns.ip.test."]);
    assert_eq!(lines(&reply.additionals), ["ns.ip.test. 3600 IN A 127.0.0.7", "n3. 5 IN TXT a bc"]);
    assert_eq!(daemon.ask(&query("host-56.ip.test", RecordType::ANY)).ips(), ["10.0.5.6"]);

    assert_eq!(daemon.lookup("ip-3-999.ip.test").response_code, ServFail);
    let labels = ["zone=\"ip.test.\"", "class=\"IN\"", "type=\"A\""];
    assert_eq!(daemon.metric("coredns_template_matches_total", &labels), Some(3.0));
    let failures = daemon.metric("coredns_template_rr_failures_total", &["section=\"answer\""]);
    assert_eq!(failures, Some(1.0));
}

#[test]
fn templates_are_tried_in_order_and_only_fallthrough_gets_past_a_failed_match() {
    let upstream = Upstream::answering("192.0.2.99");
    let daemon = Daemon::block(&format!(
        "template ANY ANY test {{
            match ^gone
            rcode NXDOMAIN
            ederror 15 \"not here\"
            fallthrough open.test
        }}
        template IN AAAA
        forward . {upstream}"
    ))
    .start();

    let gone = daemon.lookup("gone.test");
    assert_eq!(gone.response_code, NXDomain);
    assert_eq!(gone.extended_error(), Some((15, "not here".into())));
    assert_eq!(daemon.lookup("other.test").response_code, ServFail);
    assert_eq!(daemon.lookup("a.open.test").ips(), ["192.0.2.99"]);
    let empty = daemon.ask(&query("a.open.test", AAAA));
    assert_eq!((empty.response_code, empty.answers.len()), (NoError, 0));
}

#[test]
fn an_alias_is_followed_through_the_server_and_a_cycle_ends() {
    let upstream = Upstream::answering("192.0.2.1");
    let daemon = Daemon::block(&format!(
        r#"template IN ANY alias.test {{
            answer "{{{{ .Name }}}} 60 CNAME target.example."
        }}
        template IN A endless.test {{
            answer "{{{{ .Name }}}} 60 CNAME x.{{{{ .Name }}}}"
        }}
        forward . {upstream}"#
    ))
    .start();
    assert_eq!(daemon.lookup("alias.test").data(), ["target.example.", "192.0.2.1"]);
    assert_eq!(daemon.ask(&query("alias.test", TXT)).data(), ["target.example."]);
    assert!((1..20).contains(&daemon.lookup("endless.test").answers.len()));
}

#[test]
fn text_from_a_query_stays_inside_its_word() {
    let daemon = Daemon::block(
        r#"template IN TXT {
            match ^(.*)\.whole\.test\.$ ^.(.*)\.cut\.test\.$
            answer "{{ .Name }} 60 IN TXT \"{{ index .Match 1 }}\" {{ index .Match 1 }}"
        }
        template IN CNAME {
            match ^(.{2})
            answer "{{ .Name }} 60 IN CNAME {{ index .Match 1 }}.inside.test."
        }
        template IN A {
            match ^([a-z0-9]+)
            answer "{{ .Name }} {{ index .Match 1 }} IN A 192.0.2.1"
        }"#,
    )
    .start();
    let strings = |label: &[u8], parent| {
        let asked = odd_query(label, parent, TXT);
        let reply = daemon.ask(&asked);
        let [Record { name, data: RData::TXT(text), .. }] = &reply.answers[..] else {
            panic!("not one TXT record: {reply}")
        };
        assert_eq!(name, &asked.queries[0].name);
        text.txt_data.iter().map(|string| string.to_vec()).collect::<Vec<_>>()
    };
    for label in [&b"a\"\nb. 9 in a 192.0.2.66 ;"[..], b"$include x", b"(\\\0\xff", b"{{.zone}}"] {
        assert_eq!(strings(label, "whole.test"), [label, label]);
    }
    // The group begins after the backslash that protected the quote.
    assert_eq!(strings(b"\"x", "cut.test"), [b"\"x", b"\"x"]);

    // This group ends in the backslash, which would otherwise join the next label.
    assert_eq!(daemon.ask(&odd_query(b"a;", "test", CNAME)).response_code, ServFail);
    assert_eq!(daemon.ask(&query("ab.test", CNAME)).data(), ["ab.inside.test."]);
    assert_eq!(daemon.lookup("txt.test").response_code, ServFail);
    assert_eq!(daemon.lookup("42.test").ttl(), 42);
}

#[test]
fn parse_int_reads_a_number_that_fits_in_its_bits() {
    let daemon = DaemonWithMetrics::start(
        r#"template IN A {
            match ^(?P<c>[^-]+)-([^.]+)\.
            answer "{{ .Name }} A 10.0. {{- parseInt .Group.c 16 8 -}} .{{ parseInt (index .Match 2) 0 8 }}"
        }"#,
        &[],
    );
    assert_eq!(daemon.lookup("fF-0x1_0.test").ips(), ["10.0.255.16"]);
    assert_eq!(daemon.lookup("0a-017.test").ips(), ["10.0.10.15"]);
    for bad in ["100-1.test", "g-1.test", "1_0-1.test", "1-09.test"] {
        assert_eq!(daemon.lookup(bad).response_code, ServFail, "{bad}");
    }
    assert_eq!(daemon.metric("coredns_template_template_failures_total", &[]), Some(4.0));
}

#[test]
fn mistakes_are_named() {
    let answer = |text: &str| format!("template IN A {{\nanswer \"{text}\"\n}}");
    assert_refused(&[
        ("template IN", "usage: template CLASS TYPE"),
        ("template IN A {\nrcode NOPE\n}", "`NOPE` is not a reply code"),
        ("template IN A {\nmatch [\n}", "not a regular expression"),
        (&answer("{{ if .Name }}a{{ end }} A 1.1.1.1"), "`{{ if .Name }}` is not supported"),
        (&answer("a A {{ parseInt .Group.a }}"), "Go template syntax"),
        (&answer("{{ .Name A 192.0.2.1"), "never closed"),
        (&answer("a {{ .Group.type }} {{ .Name }}"), "the record has no type"),
        (&answer("a A 192.0.2.1\nb A 192.0.2.2"), "exactly one record"),
    ]);
    let sandbox = Sandbox::new();
    sandbox.check_block(&answer("a A 1.2.3")).says("not an IPv4 address").success();
    sandbox.check_block(&answer("a A {{ .Group.x }}")).says("lacks a group").success();
}
