//! `unloop check`.

use super::*;

#[test]
fn it_neither_binds_nor_sends_nor_writes() {
    let upstream = Upstream::answering(ANSWER);
    let taken = upstream.address.port();
    let sandbox = Sandbox::new();
    sandbox
        .write("Corefile", format!(".:{taken} {{\nbind 127.0.0.1\nloop\nforward . {upstream}\n}}"));
    sandbox.write("state/upstreams.conf", format!("forward corp.test {upstream}"));
    sandbox.run(&["check", "Corefile"]).success();

    Client::udp(upstream.address).lookup("last.test");
    assert_eq!(upstream.traffic().len(), 1);
    assert_eq!(std::fs::read_dir(sandbox.state_dir()).unwrap().count(), 1);
}

#[test]
fn an_error_shows_the_file_the_line_the_text_and_a_suggestion() {
    let outcome = check_block("cache\nforwrad . 127.0.0.1:5301").expect_code(1);
    outcome.says("Corefile:3").says("forwrad . 127.0.0.1:5301").says("`forward`");

    let outcome = check_block("forward . 127.0.0.1:5301 {\npolicy sequental\n}").expect_code(1);
    outcome.says("Corefile:3").says("`sequential`");
}

#[test]
fn wrong_forward_options_are_errors_at_their_line() {
    let wrong = [
        "unheard_of",
        "except",
        "force_tcp yes",
        "policy",
        "max_fails -1",
        "max_fails many",
        "health_check 5",
        "health_check 1s domain",
        "expire -1s",
        "read_timeout 0",
        "max_idle_conns -1",
        "max_connect_attempts -1",
        "max_concurrent -1",
        "max_qps fast",
        "failover",
        "failover NOERROR",
        "next NOSUCHCODE",
        "source_address nowhere",
        "doh_method PUT",
    ];
    for option in wrong {
        let outcome = check_block(&format!("forward . 127.0.0.1:5301 {{\n{option}\n}}"));
        outcome.expect_code(1).says("Corefile:3").says(option);
    }
}

#[test]
fn wrong_cache_options_are_errors_at_their_line() {
    let wrong = [
        "unheard_of",
        "success",
        "success 100 0",
        "denial 100 30 -1",
        "servfail 6m",
        "disable everything",
        "prefetch",
        "prefetch 1 1m 95%",
        "prefetch 1 1m 50",
        "serve_stale -1h",
        "serve_stale 1h eventually",
        "serve_stale 1h immediate 0 6m",
        "serve_stale_policy prefer_positive",
        "keepttl yes",
    ];
    for option in wrong {
        let outcome = check_block(&format!("cache {{\n{option}\n}}"));
        outcome.expect_code(1).says("Corefile:3").says(option);
    }
}

#[test]
fn wrong_directives_are_errors_at_their_line() {
    let sixteen: String = (1..=16).map(|n| format!(" 127.0.0.{n}:5301")).collect();
    let wrong = [
        "forward .",
        "forward . 127.0.0.1:99999",
        "forward . ftp://127.0.0.1",
        &format!("forward .{sixteen}"),
        "cache 0",
        "loop now",
        "bind",
        "route53",
    ];
    for directive in wrong {
        check_block(directive).expect_code(1).says("Corefile:2");
    }
    check_block("cache\ncache").expect_code(1).says("Corefile:3");
}

#[test]
fn two_blocks_cannot_claim_one_zone_on_one_listener() {
    let blocks = |first: &str, second: &str| {
        check(&format!("a.test:5353 {{\n{first}\n}}\nA.test.:5353 {{\n{second}\n}}"))
    };
    blocks("cache", "cache").expect_code(1).says("Corefile:4").says("a.test");
    blocks("bind 127.0.0.1", "bind 127.0.0.1").expect_code(1).says("Corefile:4");
    blocks("bind 127.0.0.1", "cache").expect_code(1).says("Corefile:4");
    blocks("bind 127.0.0.1", "bind 127.0.0.2").success();
}

#[test]
fn what_is_silently_useless_gets_a_warning() {
    check_block("cache 30s").success().says("warning").says("Corefile:2");
    let shadowed = "forward . 127.0.0.1:5301\nforward corp.test 127.0.0.1:5302";
    check_block(shadowed).success().says("warning").says("Corefile:3");

    let excepted =
        "forward . 127.0.0.1:5301 {\nexcept corp.test\n}\nforward corp.test 127.0.0.1:5302";
    assert!(!check_block(excepted).success().output().contains("warning"));
}

#[test]
fn what_exists_only_on_the_target_host_gets_a_warning() {
    check_block("forward . /absent/resolv.conf")
        .success()
        .says("warning")
        .says("/absent/resolv.conf");
    check_block("bind absent0\ncache").success().says("warning").says("absent0");
}

#[test]
fn a_missing_corefile_or_a_broken_override_fails() {
    let sandbox = Sandbox::new();
    sandbox.run(&["check", "absent.conf"]).expect_code(1).says("absent.conf");

    sandbox.write("Corefile", ".:5353 {\nforward . 127.0.0.1:5301\n}");
    sandbox.write("state/upstreams.conf", "# Mistyped.\nnamserver 127.0.0.1:5302\n");
    sandbox.run(&["check", "Corefile"]).expect_code(1).says("upstreams.conf:2");
}

#[test]
fn json_carries_the_same_findings() {
    let sandbox = Sandbox::new();
    for (directive, code) in [("cache 30s", 0), ("cahce", 1)] {
        sandbox.write("Corefile", format!(".:5353 {{\n{directive}\n}}"));
        let report = sandbox.run(&["check", "Corefile", "--json"]).expect_code(code).json();
        assert_eq!(report["ok"], code == 0, "{report}");
    }
}
