//! Choosing the block that handles a query.

use hickory_proto::rr::DNSClass;

use super::*;

/// A block for each of these keys, each with an upstream of its own.
struct Blocks {
    daemon: Daemon,
    upstreams: Vec<Upstream>,
}

impl Blocks {
    fn start(keys: &[&str]) -> Self {
        let upstreams: Vec<_> = keys.iter().map(|_| Upstream::replying(NoError)).collect();
        let blocks = keys.iter().zip(&upstreams);
        let blocks =
            blocks.map(|(keys, to)| format!("{keys} {{\nbind 127.0.0.1\nforward . {to}\n}}\n"));
        Self { daemon: Daemon::corefile(&blocks.collect::<String>()).start(), upstreams }
    }

    /// The position of the block that handles a question, unless it is refused.
    fn chosen(&self, name: &str, kind: RecordType) -> Option<usize> {
        let code = self.daemon.ask(&query(name, kind)).response_code;
        let chosen = self.upstreams.iter().position(|to| to.count(&name.to_lowercase()) > 0);
        assert_eq!(code, if chosen.is_some() { NoError } else { Refused }, "{name}");
        chosen
    }
}

#[test]
fn the_longest_zone_wins_whatever_the_order() {
    let blocks = Blocks::start(&["corp.test:@port", ".:@port", "Dev.Corp.Test.:@port"]);
    assert_eq!(blocks.chosen("corp.test", A), Some(0));
    assert_eq!(blocks.chosen("a.corp.test", A), Some(0));
    assert_eq!(blocks.chosen("a.DEV.corp.test", A), Some(2));
    assert_eq!(blocks.chosen("notcorp.test", A), Some(1));
}

#[test]
fn a_name_outside_every_block_is_refused() {
    let blocks = Blocks::start(&["one.test:@port, dns://two.test:@port"]);
    assert_eq!(blocks.chosen("a.one.test", A), Some(0));
    assert_eq!(blocks.chosen("a.two.test", A), Some(0));
    assert_eq!(blocks.chosen("three.test", A), None);
}

#[test]
fn a_ds_query_goes_to_the_shortest_zone_but_the_root() {
    let blocks = Blocks::start(&[".:@port", "corp.test:@port", "dev.corp.test:@port"]);
    assert_eq!(blocks.chosen("dev.corp.test", RecordType::DS), Some(1));
    assert_eq!(blocks.chosen("other.test", RecordType::DS), Some(0));
}

#[test]
fn a_network_as_a_key_means_its_reverse_zones() {
    let blocks = Blocks::start(&["10.0.0.0/23:@port"]);
    assert_eq!(blocks.chosen("9.0.0.10.in-addr.arpa", PTR), Some(0));
    assert_eq!(blocks.chosen("9.1.0.10.in-addr.arpa", PTR), Some(0));
    assert_eq!(blocks.chosen("9.2.0.10.in-addr.arpa", PTR), None);
}

#[test]
fn a_query_sees_only_the_blocks_of_its_listener() {
    let elsewhere = free_address();
    let blocks = Blocks::start(&[".:@port", &format!("corp.test:{}", elsewhere.port())]);
    assert_eq!(blocks.chosen("a.corp.test", A), Some(0));
    assert_eq!(Client::udp(elsewhere).lookup("b.corp.test").response_code, NoError);
    assert_eq!(Client::udp(elsewhere).lookup("other.test").response_code, Refused);
}

#[test]
fn nothing_falls_through_to_another_block() {
    let upstream = Upstream::answering(ANSWER);
    let daemon = Daemon::corefile(&format!(
        ".:@port {{\nbind 127.0.0.1\nforward . {upstream}\n}}
        empty.test:@port {{\nbind 127.0.0.1\n}}
        unfinished.test:@port {{\nbind 127.0.0.1\nerrors\ncache\n}}"
    ))
    .start();

    assert_eq!(daemon.lookup("empty.test").response_code, Refused);
    assert_eq!(daemon.lookup("unfinished.test").response_code, ServFail);
    let line = daemon.wait_for_log("no next plugin found");
    assert!(line.starts_with("[ERROR] plugin/errors: 2 unfinished.test. A: "), "{line}");
    assert!(upstream.queries().is_empty());
}

#[test]
fn other_classes_are_let_in_only_where_a_block_forwards() {
    let mut question = query("version.test", TXT);
    question.queries[0].query_class = DNSClass::CH;
    assert_eq!(Daemon::block("cache").start().ask(&question).response_code, Refused);

    let upstream = Upstream::replying(NXDomain);
    assert_eq!(Daemon::forwarding_to(&upstream).start().ask(&question).response_code, NXDomain);
}

#[test]
fn the_keys_of_one_block_share_its_cache() {
    let (upstream, second) = (Upstream::answering(ANSWER), free_address());
    let keys = format!(".:@port .:{}", second.port());
    let corefile = format!("{keys} {{\nbind 127.0.0.1\ncache\nforward . {upstream}\n}}");
    let daemon = Daemon::corefile(&corefile).start();

    daemon.lookup("a.test");
    upstream.script(|request| request.answer(OTHER_ANSWER, 300));
    assert_eq!(Client::udp(second).lookup("a.test").ips(), [ANSWER]);
}

#[test]
fn snippets_imports_and_the_environment_reach_the_daemon() {
    let upstream = Upstream::answering(ANSWER);
    let corefile = "(local) {\nbind 127.0.0.1\n}\n.:@port {\nimport local\nimport extra/*.conf\n}";
    let daemon = Daemon::corefile(corefile)
        .file("extra/forward.conf", "# The upstream.\nforward . {$UPSTREAM}\n")
        .env("UPSTREAM", &upstream)
        .start();

    assert_eq!(daemon.lookup("a.test").ips(), [ANSWER]);
    let source = &daemon.upstream_row(".", &upstream)["source"];
    assert!(source.as_str().unwrap().ends_with("forward.conf:2"), "{source}");
}
