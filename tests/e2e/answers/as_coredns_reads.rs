//! Corefiles that CoreDNS takes in spite of their form, and directives that unloop lacks.

use super::*;

#[test]
fn some_options_may_share_a_line() {
    let (first, second) = (Upstream::answering("192.0.2.1"), Upstream::answering("192.0.2.2"));
    let daemon = Daemon::block(&format!(
        "hosts /dev/null {{\n192.0.2.3 host.test\nno_reverse ttl 7 seconds\nfallthrough\n}}
        forward . {first} {second} {{ max_fails 3 policy sequential force_tcp }}"
    ))
    .start();
    for _ in 0..20 {
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), ["192.0.2.1"]);
    }
    assert_eq!(daemon.lookup("host.test").ttl(), 7);
    daemon.wait_for_log("the rest of this line is ignored");
    assert_refused(&[
        ("forward . 127.0.0.1:1 {\nmax_fails 3 4\n}", "unknown option `4`"),
        ("forward . 127.0.0.1:1 {\nforce_tcp policy random\n}", "wrong number of arguments"),
        ("forward . 127.0.0.1:1 {\nexpire 9s max_age 1s\n}", "must be at least `expire`"),
    ]);
}

#[test]
fn a_word_that_is_no_zone_is_skipped_except_in_an_acl() {
    let upstream = Upstream::answering("192.0.2.1");
    let block = format!(
        "hosts /dev/null .test {{\n192.0.2.9 a.test\n}}\nforward . {upstream} {{\nexcept .test\n}}"
    );
    let daemon = Daemon::block(&block).start();
    daemon.wait_for_log("`.test` is not a zone");
    assert_eq!(daemon.lookup("a.test").ips(), ["192.0.2.1"]);
    assert_refused(&[("acl .test {\nblock\n}", "`.test` is not a zone")]);
}

#[test]
fn an_endpoint_needs_no_port() {
    let daemon = Daemon::block("prometheus localhost:\nwhoami").start();
    assert_eq!(daemon.lookup("a.test").response_code, NoError);
}

#[test]
fn autopath_goes_on_past_a_name_that_hosts_lacks() {
    let daemon = Daemon::block("autopath search.conf\nhosts /dev/null {\n192.0.2.1 a.two.test\n}")
        .file("search.conf", "search one.test two.test\n")
        .start();
    assert_eq!(daemon.lookup("a.one.test").data(), ["a.two.test.", "192.0.2.1"]);
    let reply = daemon.lookup("b.one.test");
    assert_eq!((reply.response_code, &reply.queries[0].name), (ServFail, &name("b.one.test")));
}

#[test]
fn one_check_names_every_missing_directive_and_what_to_do() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "Corefile",
        "corp.test {\ntransfer\ncahce\n}\n. {\nroute53 cloud.test.:Z1\nproxy . 192.0.2.1\n}",
    );
    let report = sandbox.run(&["check", "--json", "Corefile"]).expect_code(1).json();
    let errors = report["errors"].as_array().unwrap();
    let expected = [
        (2, "`forward corp.test. 127.0.0.1:1053`"),
        (3, "did you mean `cache`"),
        (6, "`forward cloud.test. 127.0.0.1:1053`"),
        (7, "write `forward . 192.0.2.1`"),
    ];
    assert_eq!(errors.len(), expected.len(), "{report}");
    for (error, (line, help)) in errors.iter().zip(expected) {
        assert!(error["line"] == line && error["help"].as_str().unwrap().contains(help), "{error}");
    }
}

#[test]
fn an_option_may_follow_rcode_or_stacktrace_on_its_line() {
    check_block("template IN A {\nrcode NXDOMAIN fallthrough\n}").success();
    check_block("errors {\nstacktrace consolidate 5m .*\n}").success();
}
