//! `forward` and `cache`, and the directives that alter what they return.

use hickory_proto::rr::{DNSClass, rdata};

use super::differences::*;
use super::*;

/// An upstream whose reply depends on the first label.
fn upstream() -> Upstream {
    Upstream::new(|request| {
        let asked = request.name();
        let address = |last: u8| address_record(&name(&asked), 300, &format!("192.0.2.{last}"));
        let mut reply = request.reply(NoError);
        match asked.split('.').next().unwrap() {
            "missing" => reply = request.deny(NXDomain, 300),
            "empty" => reply = request.deny(NoError, 300),
            "failing" => reply = request.reply(ServFail),
            "refused" => reply = request.reply(Refused),
            "brief" => reply = request.answer("192.0.2.1", 1),
            "minimum" => reply.authorities.push(soa_record("test", 300, 20)),
            "many" => reply.answers.extend((1..=20).map(address)),
            "truncated" if request.protocol == Protocol::Udp => reply.metadata.truncation = true,
            "alias" => {
                let target = address_record(&name("target.test"), 100, "192.0.2.1");
                reply.answers.extend([cname_record(&asked, "target.test"), target]);
            }
            "full" => {
                reply.metadata.authoritative = true;
                reply.add_answer(address(1));
                reply.add_authority(record("test", 600, RData::NS(rdata::NS(name("ns.test")))));
                reply.add_additional(address_record(&name("ns.test"), 600, "192.0.2.53"));
            }
            _ => reply = request.answer("192.0.2.1", 300),
        }
        reply
    })
}

fn forwarding(directives: &str) -> (ServerPair, Upstream) {
    let upstream = upstream();
    (ServerPair::block(&format!("{directives}\nforward . {upstream}")), upstream)
}

const CACHED: [&str; 6] =
    ["a.test", "missing.test", "empty.test", "many.test", "alias.test", "full.test"];

#[test]
#[ignore = "needs coredns"]
fn forward() {
    let (mut pair, _upstream) = forwarding("");
    pair.assert_same_except(&[TRUNCATED_REPLIES_ARE_FETCHED], &query("truncated.test", A));
    for protocol in [Protocol::Udp, Protocol::Tcp] {
        pair.protocol = protocol;
        pair.assert_all_same(&[], &CACHED, &[A]);
        pair.assert_all_same(&[], &["failing.test", "refused.test", "MiXed.Test"], &[A, TXT]);
        let mut unusual = query("a.test", A).with_dnssec_ok().with_option(10, b"a cookie");
        unusual.metadata.recursion_desired = false;
        unusual.metadata.checking_disabled = true;
        pair.assert_same(&unusual);
        pair.assert_same(&in_class(DNSClass::CH, query("missing.test", TXT)));
    }
}

#[test]
#[ignore = "needs coredns"]
fn cache() {
    let (mut pair, _upstream) = forwarding("cache 400");
    for miss in CACHED.into_iter().chain(["brief.test", "refused.test"]) {
        pair.assert_same(&query(miss, A));
    }
    pair.assert_same_except(&[SOA_MINIMUM_COUNTS], &query("minimum.test", A));

    pair.normalise = |reply| {
        let sections = [&mut reply.answers, &mut reply.authorities, &mut reply.additionals];
        sections
            .into_iter()
            .flatten()
            .for_each(|record| record.ttl = record.ttl.next_multiple_of(100));
    };
    pair.assert_all_same(&[NO_AA_ON_HITS], &CACHED, &[A]);
}

#[test]
#[ignore = "needs coredns"]
fn cache_limits() {
    let (pair, _upstream) = forwarding("cache test {\nsuccess 2000 200 50\ndenial 2000 30\n}");
    for miss in ["a.test", "brief.test", "alias.test", "missing.test", "empty.test", "a.example"] {
        pair.assert_same(&query(miss, A).with_edns(1232));
    }
}

#[test]
#[ignore = "needs coredns"]
fn blocks_and_their_zones() {
    let (outer, inner) = (upstream(), Upstream::answering("192.0.2.2"));
    let corefile = format!(
        "test:@port 10.0.0.0/23:@port {{\nbind 127.0.0.1\nforward . {outer} {{\nexcept not.test\n}}\n}}
        inner.test:@port {{\nbind 127.0.0.1\nforward . {inner}\n}}"
    );
    let pair = ServerPair::start(&corefile, &[]);
    let names = [
        "a.test",
        "a.inner.test",
        "winner.test",
        "1.1.0.10.in-addr.arpa",
        "1.2.0.10.in-addr.arpa",
        "other",
    ];
    pair.assert_all_same(&[], &names, &[A]);
    pair.assert_same(&query("inner.test", RecordType::DS));
    pair.assert_same_except(&[RA_WHERE_THE_BLOCK_FORWARDS], &query("a.not.test", A));
}

#[test]
#[ignore = "needs coredns"]
fn rewrite() {
    let (pair, _upstream) = forwarding(
        r"rewrite name exact.test full.test
        rewrite name prefix pre alias
        rewrite name suffix .corp .test
        rewrite name substring mid centre
        rewrite stop {
            name regex (.*)\.public\.example {1}.test
            answer name (.*)\.test {1}.public.example
            answer value (.*)\.test {1}.public.example
        }
        rewrite ttl regex ^full 7
        rewrite type TXT A
        rewrite continue name suffix .old .new",
    );
    let restored = ["exact.test", "alias.public.example", "full.public.example", "full.test"];
    pair.assert_all_same(&[], &restored, &[A, TXT]);
    pair.assert_all_same(&[], &["prefix.test", "a.test"], &[A]);
    let renamed = ["pre.test", "a.corp", "missing.corp", "a.mid.test"];
    pair.assert_all_same(&[STOP_RESTORES_THE_QUESTION], &renamed, &[A, TXT]);
    pair.assert_all_same(&[STOP_RESTORES_THE_QUESTION], &["a.test"], &[TXT]);
    pair.assert_same_except(&[QUESTION_IS_ALWAYS_RESTORED], &query("a.old", A));
}

#[test]
#[ignore = "needs coredns"]
fn rewrite_sends_the_same_options() {
    let (pair, upstream) = forwarding(
        "rewrite continue edns0 local set 0xffee 0x0102
        rewrite continue edns0 local append 65001 {qname}
        rewrite continue edns0 local set 65002 {protocol}
        rewrite continue edns0 local replace 65003 {qtype}
        rewrite continue edns0 nsid set
        rewrite edns0 subnet set 20 56",
    );
    for asked in [query("a.test", A), query("b.test", A).with_option(65003, b"old")] {
        let sent = [pair.coredns.udp(), pair.unloop.udp()].map(|client| {
            client.source("127.1.255.3").ask(&asked);
            let last = upstream.queries().pop().unwrap().message;
            [0xffee, 65001, 65002, 65003, 3, 8].map(|code| last.option(code))
        });
        assert!(sent[0][0].is_some());
        assert_eq!(sent[0], sent[1]);
    }
}

#[test]
#[ignore = "needs coredns"]
fn loadbalance_minimal_and_nsid() {
    let (mut pair, _upstream) = forwarding("loadbalance\nminimal\nnsid node");
    pair.normalise = |reply| reply.answers.sort_by_key(|record| record.data.ip_addr());
    pair.assert_all_same(&[], &CACHED, &[A]);
    pair.assert_same_except(&[DO_IS_ONLY_ECHOED], &query("a.test", A).with_option(3, b""));
}

#[test]
#[ignore = "needs coredns"]
fn own_answers_in_a_block_that_forwards() {
    let (pair, _upstream) = forwarding(
        "hosts /dev/null {\n192.0.2.7 host.test\nfallthrough\n}
        template IN A to.test {\nanswer \"{{ .Name }} 60 IN CNAME a.test.\"\nupstream\n}",
    );
    pair.assert_all_same(&[RA_WHERE_THE_BLOCK_FORWARDS], &["host.test", "to.test"], &[A]);
    pair.assert_all_same(&[], &["a.test"], &[A]);
}
