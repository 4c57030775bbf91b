//! Files that list upstreams, named in the Corefile or in the override.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_resolv_conf_is_followed_and_its_bad_lines_are_skipped() {
    let [stock, first, _] = upstreams();
    let daemon = Daemon::block("forward . resolv.conf")
        .file(
            "resolv.conf",
            &format!("odd line\noptions trust-ad\nnameserver ?\nnameserver {stock}"),
        )
        .start();
    assert_eq!(daemon.lookup("a.test").ips(), [STOCK]);
    assert!(
        daemon.upstream_row(".", &stock)["source"].as_str().unwrap().ends_with("resolv.conf:4")
    );

    daemon.write("resolv.conf", &nameserver(&first));
    daemon.wait_for_answer("test", FIRST);
}

#[test]
fn more_than_three_servers_count() {
    let [stock, ..] = upstreams();
    let dead: String = (0..4).map(|_| format!("nameserver {}\n", free_address())).collect();
    let daemon = Daemon::block("forward . resolv.conf {\npolicy sequential\n}")
        .file("resolv.conf", &(dead + &nameserver(&stock)))
        .start();
    assert_eq!(daemon.lookup("a.test").ips(), [STOCK]);
}

#[test]
fn a_dangling_link_or_an_empty_list_is_a_warning_and_a_servfail() {
    let [stock, ..] = upstreams();
    let sandbox = Sandbox::new();
    symlink("run/later.conf", sandbox.path("resolv.conf")).unwrap();
    let daemon = Daemon::block("forward . resolv.conf").sandbox(sandbox).start();
    daemon.wait_for_line("a warning", |line| {
        line.contains("[WARNING]") && line.contains("resolv.conf")
    });
    assert_eq!(daemon.lookup("a.test").response_code, ServFail);

    daemon.write("run/later.conf", &nameserver(&stock));
    daemon.wait_for_answer("test", STOCK);

    daemon.write("run/later.conf", "# no network\n");
    eventually("SERVFAIL", || daemon.lookup(&fresh_name("test")).response_code == ServFail);
}

#[test]
fn a_resolv_conf_named_in_the_override_is_followed_too() {
    let [stock, first, second] = upstreams();
    let daemon = Daemon::forwarding_to(&stock).file("vpn.conf", &nameserver(&first)).start();
    daemon.edit_override(&format!("set {}", daemon.sandbox().path("vpn.conf").display()));
    daemon.wait_for_answer("test", FIRST);

    daemon.write("vpn.conf", &nameserver(&second));
    daemon.wait_for_answer("test", SECOND);
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn a_link_local_server_is_reached_through_its_interface() {
    in_namespace(|| {
        ip("address add fe80::53/64 dev lo nodad");
        let _router =
            Upstream::at("[fe80::53%1]:53".parse().unwrap(), |request| request.answer(STOCK, 300));
        let daemon = Daemon::block("forward . resolv.conf")
            .file("resolv.conf", "nameserver fe80::53%absent0\nnameserver fe80::53%lo\n")
            .start();
        assert_eq!(daemon.lookup("a.test").ips(), [STOCK]);
    });
}
