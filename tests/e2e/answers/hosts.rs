use std::fmt::Write;
use std::time::Duration;

use super::*;

const HOSTS: &str = "192.0.2.1 one.test alias.test\n2001:db8::1 one.test\n192.0.2.2 two.test\n\
    192.0.2.3 *.wild.test\n192.0.2.4 outside.example\n";

/// The upstream after `hosts` gives 192.0.2.99 for everything.
fn serve(directive: &str) -> (DaemonWithMetrics, Upstream) {
    let upstream = Upstream::answering("192.0.2.99");
    let directives = format!("{directive}\nerrors\nforward . {upstream}");
    (DaemonWithMetrics::start(&directives, &[("hosts", HOSTS)]), upstream)
}

#[test]
fn names_and_addresses_are_answered_with_inline_entries_last() {
    let (daemon, _upstream) = serve("hosts hosts test {\n192.0.2.9 two.test\nttl 60\n}");

    let reply = daemon.lookup("One.TEST");
    assert!(reply.authoritative);
    assert_eq!(lines(&reply.answers), ["one.test. 60 IN A 192.0.2.1"]);
    assert_eq!(daemon.ask(&query("one.test", AAAA)).ips(), ["2001:db8::1"]);
    assert_eq!(daemon.lookup("two.test").ips(), ["192.0.2.2", "192.0.2.9"]);
    assert_eq!(daemon.lookup("any.wild.test").ips(), ["192.0.2.3"]);
    let reverse = daemon.ask(&query("1.2.0.192.in-addr.arpa", PTR));
    assert_eq!(reverse.data(), ["one.test.", "alias.test."]);

    assert_eq!(daemon.lookup("outside.example").ips(), ["192.0.2.99"]);
    assert_eq!(daemon.ask(&query("4.2.0.192.in-addr.arpa", PTR)).ips(), ["192.0.2.99"]);
    assert_eq!(daemon.metric("coredns_hosts_entries", &["hostsfile=\"hosts\""]), Some(11.0));
    assert!(daemon.metric("coredns_hosts_reload_timestamp_seconds", &[]).unwrap() > 1e9);
}

#[test]
fn unknown_names_fall_through_only_where_asked_and_known_ones_never() {
    let (daemon, _upstream) = serve("hosts hosts {\nno_reverse\nfallthrough test\n}");

    assert_eq!(daemon.lookup("unknown.test").ips(), ["192.0.2.99"]);
    assert_eq!(daemon.lookup("unknown.example").response_code, ServFail);
    for kind in [AAAA, TXT] {
        let reply = daemon.ask(&query("two.test", kind));
        assert_eq!((reply.response_code, reply.all_sections().count()), (NoError, 0));
    }
    assert_eq!(daemon.ask(&query("1.2.0.192.in-addr.arpa", PTR)).ips(), ["192.0.2.99"]);

    daemon.signal(Signal::INT);
    daemon.wait_for_exit();
    assert_eq!(daemon.log_lines("plugin/errors"), [""; 0]);
}

#[test]
fn other_types_can_fall_through() {
    let (daemon, _upstream) = serve("hosts hosts {\nfallthrough\nfallthrough_unsupported\n}");
    assert_eq!(daemon.ask(&query("two.test", TXT)).ips(), ["192.0.2.99"]);
    assert!(daemon.ask(&query("two.test", AAAA)).answers.is_empty());
}

#[test]
fn the_file_may_appear_change_and_vanish() {
    let daemon = Daemon::block("hosts later {\nreload 15s\n}").start();
    daemon.wait_for_log("cannot read later");
    assert_eq!(daemon.lookup("a.test").response_code, ServFail);

    for address in ["192.0.2.1", "192.0.2.2"] {
        daemon.write("later", &format!("{address} a.test"));
        eventually("the new entry", || daemon.lookup("a.test").ips() == [address]);
    }

    std::fs::remove_file(daemon.sandbox().path("later")).unwrap();
    daemon.wait_for_log("the old contents stay in use");
    assert_eq!(daemon.lookup("a.test").ips(), ["192.0.2.2"]);
}

#[test]
fn reload_zero_reads_the_file_only_with_the_corefile() {
    let builder = Daemon::block("root etc\nhosts hosts {\nreload 0\n}");
    let daemon = builder.file("etc/hosts", "192.0.2.1 a.test").start();
    daemon.write("etc/hosts", "192.0.2.2 a.test");
    throughout(Duration::from_secs(1), || assert_eq!(daemon.lookup("a.test").ips(), ["192.0.2.1"]));

    daemon.signal(Signal::USR1);
    eventually("the new entry", || daemon.lookup("a.test").ips() == ["192.0.2.2"]);
}

#[test]
fn a_long_block_list_loads_and_its_reverse_answer_is_cut_to_size() {
    let mut list = String::new();
    (0..100_000).for_each(|n| writeln!(list, "0.0.0.0 ad{n}.test").unwrap());
    let daemon = Daemon::block("hosts list").file("list", &list).start();

    assert_eq!(daemon.lookup("ad99999.test").ips(), ["0.0.0.0"]);
    let reverse = daemon.tcp().ask(&query("0.0.0.0.in-addr.arpa", PTR));
    assert!(reverse.truncation);
    assert_eq!(reverse.data()[0], "ad0.test.");
}

#[test]
fn a_file_over_the_limit_is_refused_unread() {
    let sandbox = Sandbox::new();
    std::fs::File::create(sandbox.path("huge")).unwrap().set_len((128 << 20) + 1).unwrap();
    sandbox.check_block("hosts huge").says("over the limit of 128 MiB").expect_code(1);
}

#[test]
fn mistakes_are_named() {
    assert_refused(&[
        ("hosts {\nttl 0\n}", "from 1 to 65535"),
        ("hosts {\nreload 5\n}", "`5` is not a duration"),
        ("hosts {\nfallthrough\n192.0.2.1 a.test\n}", "entries must precede `fallthrough`"),
        ("hosts {\nfallthrough_unsupported\n}", "needs `fallthrough`"),
    ]);
    check_block("hosts {\nfallthrogh\n}").says("`fallthrough`?").success();
}
