use std::fs;
use std::os::unix::fs::symlink;

use super::*;

fn zone(address: &str) -> String {
    format!("@ 60 SOA ns admin 1 1 1 1 1\nhost A {address}\n")
}

#[test]
fn zones_come_change_and_go_with_their_files() {
    let daemon = Daemon::block("auto test {\ndirectory zones\n}").start();
    let gives = |name: &str, address: &str| daemon.lookup(name).ips() == [address];
    daemon.wait_for_log("cannot read zones");
    assert_eq!(daemon.lookup("host.a.test").response_code, Refused);

    daemon.write("zones/db.a.test", &zone("192.0.2.1"));
    eventually("the first zone", || gives("host.a.test", "192.0.2.1"));
    daemon.write("zones/db.example", &zone("192.0.2.9"));
    daemon.write("zones/deep/db.B.a.test", &zone("192.0.2.2"));
    eventually("a zone within it", || gives("host.b.a.test", "192.0.2.2"));
    assert_eq!(daemon.lookup("host.example").response_code, ServFail);

    daemon.write("zones/db.a.test", &zone("192.0.2"));
    daemon.wait_for_log("db.a.test:2: bad A record");
    daemon.write("zones/deep/db.B.a.test", &zone("192.0.2.3"));
    eventually("the edit", || gives("host.b.a.test", "192.0.2.3"));
    assert!(gives("host.a.test", "192.0.2.1"));
    daemon.run(&["status"]).says("db.a.test:2: bad A record");

    fs::remove_file(daemon.sandbox().path("zones/deep/db.B.a.test")).unwrap();
    eventually("the removal", || daemon.lookup("host.b.a.test").response_code == NXDomain);
}

#[test]
fn a_pattern_names_the_zones_and_they_label_the_metrics() {
    let upstream = Upstream::answering("192.0.2.99");
    let options = "directory zones ^(.*)_(.*)\\.zone$ {1}.{2}\nreload 0\nfallthrough b.test";
    let (text, other) = (zone("192.0.2.1"), zone("192.0.2.2"));
    let files = [
        ("zones/a_test.zone", &*text),
        ("zones/b_test.zone", &text),
        ("zones/c_test.zone.bak", &text),
        ("zones/d_test.zone", "broken"),
        ("zones/old/a_test.zone", &other),
    ];
    let daemon =
        DaemonWithMetrics::start(&format!("auto {{\n{options}\n}}\nforward . {upstream}"), &files);
    daemon.wait_for_log("zones/old/a_test.zone is skipped: zones/a_test.zone has a.test.");
    daemon.wait_for_log("names in d.test. get SERVFAIL");
    assert_eq!(daemon.lookup("host.d.test").response_code, ServFail);
    assert_eq!(daemon.lookup("host.a.test").ips(), ["192.0.2.1"]);
    assert_eq!(daemon.lookup("none.a.test").response_code, NXDomain);
    for name in ["none.b.test", "host.c.test"] {
        assert_eq!(daemon.lookup(name).ips(), ["192.0.2.99"]);
    }
    let count = |zone| daemon.metric("coredns_dns_requests_total", &[&format!("zone=\"{zone}\"")]);
    assert_eq!(["a.test.", "b.test.", "."].map(count), [2.0, 1.0, 1.0].map(Some));
}

#[test]
fn a_mounted_config_map_is_followed_without_warnings() {
    let sandbox = Sandbox::new();
    let publish = |sandbox: &Sandbox, version: &str, address| {
        sandbox.write(&format!("zones/{version}/db.a.test"), zone(address));
        symlink(version, sandbox.path("zones/..data_tmp")).unwrap();
        fs::rename(sandbox.path("zones/..data_tmp"), sandbox.path("zones/..data")).unwrap();
    };
    publish(&sandbox, "..1", "192.0.2.1");
    symlink("..data/db.a.test", sandbox.path("zones/db.a.test")).unwrap();
    let directive = "auto {\ndirectory zones\n}";
    assert!(!sandbox.check_block(directive).success().output().contains("warning"));

    let daemon = Daemon::block(directive).sandbox(sandbox).start();
    assert_eq!(daemon.lookup("host.a.test").ips(), ["192.0.2.1"]);
    publish(daemon.sandbox(), "..2", "192.0.2.2");
    fs::remove_dir_all(daemon.sandbox().path("zones/..1")).unwrap();
    eventually("the new version", || daemon.lookup("host.a.test").ips() == ["192.0.2.2"]);
}

#[test]
fn wrong_options_are_refused() {
    assert_refused(&[
        ("auto {\ndirectory\n}", "DIRECTORY [REGEXP ORIGIN_TEMPLATE]"),
        ("auto {\ndirectory . (a)\n}", "DIRECTORY [REGEXP ORIGIN_TEMPLATE]"),
        ("auto {\ndirectory . a {1}\n}", "has no group"),
        ("auto {\ndirectory . ( {1}\n}", "regular expression"),
        ("auto {\nreload -1s\n}", "not a duration"),
        ("auto {\ndirectry .\n}", "did you mean `directory`"),
    ]);
    check_block("auto").success().says("add `directory DIRECTORY`");
}

#[test]
fn a_directory_with_no_matching_file_gives_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("zones/a.test.zone", zone("192.0.2.1"));
    sandbox
        .check_block("auto {\ndirectory zones\n}")
        .success()
        .says("neither zones/a.test.zone nor");
}
