use std::time::Instant;

use proptest::prelude::*;

use super::evaluate::Context;
use super::parser::parse;
use crate::chain::{Client, Request, ServerZone};
use crate::dns::wire::{Name, Protocol, Query, RecordType, build_query};

/// Whether an expression holds for `AAAA www.example.test.` from an IPv6 client.
fn holds(text: &str) -> Result<bool, String> {
    let (expression, _) = parse(text).map_err(|error| error.message)?;
    let packet =
        build_query("www.example.test".parse::<Name>().unwrap().as_ref(), RecordType::AAAA);
    let (peer, local) = ("[2001:db8::1]:4000".parse().unwrap(), "[::1]:53".parse().unwrap());
    let request = Request {
        query: &Query::parse(&packet).unwrap(),
        original: None,
        client: &Client {
            peer,
            local,
            protocol: Protocol::Udp,
            received: Instant::now(),
            scheme: crate::corefile::Scheme::Dns,
            clock: None,
        },
        server_zone: &ServerZone {
            index: 0,
            server: String::new(),
            zone: Name::root(),
            view: "".into(),
        },
        provenance: None,
        trace: None,
    };
    Ok(expression.node.holds(&Context { request: &request, metadata: &Default::default() }))
}

#[test]
fn these_are_true_and_their_negations_false() {
    let expressions = r#"
        name() == 'www.example.test.' && type() == "AAAA" and class() == `IN`
        proto() == 'udp' && size() == 34 && id() == 0 && opcode() == 0 && !do() && bufsize() == 512
        client_ip() == '2001:db8::1' && port() == '4000' && server_ip() == '::1'
        server_port() == '53' && metadata('a/b') == ''
        incidr(client_ip(), '2001:0DB8::/32') && !incidr(client_ip(), '0.0.0.0/0')
        incidr('::ffff:10.1.2.3', '10.9.9.9/8')
        true || false && false
        1 + 2 * 3 == 7 && -2 ** 2 == -4 && 2 ^ 3 ^ 2 == 512 && 7 / 2 == 3.5 && 7 % 4 == 3
        10 - 3 - 2 == 5 && 0x1f + 0o7 + 0b11 + 1_000 + 010 == 1051 && .5 + 1e1 == 10.5
        type() in ['A', 'AAAA',] && type() not in [] && 1 in ['a', 1] && name() in [name()]
        int(port()) in 1024..65535 && 5 not in 1..4 && 1..3 == [1, 2, 3] && 1 in 0..9999999999
        1 < size() <= 34 && !(1 < 2 < 2) && 'a' < 'b'
        name() matches '^w{3}\\.' && name() not matches `^\d` && name() contains 'amp'
        name() startsWith 'www.' && name() endsWith '.test.' && name() not endsWith 'test'
        (do() ? 1 : type() == 'A' ? 2 : 3) == 3 && (false ?: true) && (nil ?? 1) == 1
        split(name(), '.') == ['www', 'example', 'test', ''] && split(name(), '.')[-2] == 'test'
        split('abc', '') == ['a', 'b', 'c'] && splitAfter('a.b.c', '.', 2) == ['a.', 'b.c']
        name()[:3] == 'www' && name()[-5:] == 'test.' && [1, 2, 3][1:9] == [2, 3]
        (name() | trimSuffix('.') | upper()) == 'WWW.EXAMPLE.TEST' && lower('A') == 'a'
        trim(' a ') + trim('.-b-', '-.') + trimPrefix('xc', 'x') + repeat('d', 2) == 'abcdd'
        indexOf(name(), '.') == 3 && lastIndexOf(name(), '!') == -1 && len('é') == 1
        hasPrefix('ab', 'a') && hasSuffix('ab', 'b') && replace('aa', 'a', 'b') == 'bb'
        join(['a', 'b'], '-') == 'a-b' && first([]) == nil && last([1, 2]) == 2
        string(1.5) == '1.5' && float('2') == 2 && abs(-1) + min(1, 2) + max(1, 2) == bitand(6, 12)
        any(['a.', 'test.'], name() endsWith #) && all(1..3, {# > 0}) && none([], true)
        one(1..3, # == 2) && count(1..3, # > 1) == 2 && map(filter(1..3, # > 1), # * 2) == [4, 6]
        let a = 1; let b = a + 1; any([1], let c = #; all([2], # == c + a && # == b))
        '\x41\u0042\103\n\'' == "ABC\012'" /* a comment */ == true
        true || 1 % 0 == 0"#;
    for text in expressions.lines().skip(1) {
        assert_eq!(holds(text), Ok(true), "{text}");
        assert_eq!(holds(&format!("({text}) == false")), Ok(false), "{text}");
    }
}

#[test]
fn a_failure_is_neither_true_nor_false() {
    let failures = [
        "1 % 0 == 0",
        "[1][1] == 1",
        "int(name()) == 1",
        "incidr(name(), '::/0')",
        "len(repeat(name(), 99999999999)) > 0",
        "all(1..9999, all(1..9999, true))",
        "len(0..9223372036854775807) > 0",
    ];
    for text in failures {
        assert_eq!(holds(&format!("({text}) or not ({text})")), Ok(false), "{text}");
    }
}

#[test]
fn mistakes_are_found_before_any_query() {
    let cases = [
        ("port() == 53", "`==` cannot take (string, int)"),
        ("not type() == 'A'", "`not` cannot take (string)"),
        ("id() in ['1']", "`in` cannot take (int, []string)"),
        ("port() in 1..9", "takes float, not string"),
        ("name() && true", "`&&` takes bool, not string"),
        ("incidr(client_ip())", "`incidr` cannot take (string)"),
        ("type() == A", "unknown name `A`"),
        ("client_ip() == 10.0.0.1", "put addresses in single quotes"),
        (r"name() matches 'a\.b'", "unknown escape"),
        ("name() matches '('", "is not a regular expression"),
        ("name() matches name()", "a fixed string"),
        ("(true", "expected `)`, and found the end"),
        ("true true", "expected an operator"),
        ("# == 1", "expected a value"),
    ];
    for (text, message) in cases {
        assert!(
            holds(text).is_err_and(|error| error.contains(message)),
            "{text}: {:?}",
            holds(text)
        );
    }
}

#[test]
fn depth_is_bounded_but_a_chain_of_alternatives_is_not() {
    let deep = [
        "(".repeat(9999),
        "!".repeat(9999),
        "1+".repeat(9999),
        "[1]".repeat(2) + &"??1".repeat(9999),
    ];
    for text in deep {
        assert!(holds(&text).is_err_and(|error| error.contains("too deeply")));
    }
    assert_eq!(holds(&("false || ".repeat(5000) + "true")), Ok(true));
}

const WORDS: &str = "( ) [ ] { } , : ? ?? | # let a = ; - + * % ** .. < == in not and any map split \
    len name() 'é.' '' 0 9223372036854775807 1.5 true nil";

proptest! {
    #[test]
    fn no_expression_causes_a_panic(
        words in prop::collection::vec(prop::sample::select(Vec::from_iter(WORDS.split(' '))), 0..8),
        text in ".{0,8}",
    ) {
        let _ = (holds(&words.join(" ")), holds(&text));
    }
}
