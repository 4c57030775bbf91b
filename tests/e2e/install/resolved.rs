//! What a take-over keeps of systemd-resolved's settings. tests/node has the running service.

use super::tree::Tree;

const CONFIG: &str = "/etc/systemd/resolved.conf";
const DROP_IN: &str = "/etc/systemd/resolved.conf.d/zz-unloop.conf";
const NETWORK: &str = "/etc/systemd/network/10-eth0.network";
const TAKE_OVER: &str = "install k3s --take-over";

#[test]
fn what_unloop_cannot_do_keeps_resolved_behind_it() {
    for (file, line) in [
        (CONFIG, "DNSOverTLS=yes"),
        ("/usr/lib/systemd/resolved.conf.d/tls.conf", "DNSOverTLS=opportunistic"),
        (NETWORK, "DNSOverTLS=true"),
        (CONFIG, "DNSSEC=allow-downgrade"),
        (CONFIG, "Domains=~corp.example"),
        (NETWORK, "MulticastDNS=yes"),
    ] {
        let host = Tree::resolved().with(file, format!("{line}\n"));
        host.run(TAKE_OVER).success().says(&format!("to keep {line} (set in {file})"));
        assert_eq!(host.forwards()[0], "127.0.0.53");
        assert_eq!(host.lines(DROP_IN), ["[Resolve]", "Domains=~unloop.invalid"]);
        host.run(TAKE_OVER).success().says("No file needs to change");
    }
}

#[test]
fn a_setting_that_is_turned_off_again_does_not_count() {
    let host = Tree::resolved()
        .with(CONFIG, "DNSSEC=yes\nDNSOverTLS=yes\nDomains=~a.test\nMulticastDNS=yes\n")
        .with("/run/systemd/resolved.conf.d/off.conf", "DNSSEC=no\nDNSOverTLS=no\nDomains=\n");
    host.run(TAKE_OVER).success();
    assert_eq!(host.forwards()[0], "/run/systemd/resolve/resolv.conf");
}

#[test]
fn what_cannot_be_kept_is_refused_by_name() {
    for file in [CONFIG, NETWORK] {
        let host = Tree::resolved().with(file, "DNSSEC=yes\n");
        host.refuses(TAKE_OVER, &format!("DNSSEC=yes (set in {file})"));
        host.run("install k3s").success();
    }
    let host = Tree::resolved().with(CONFIG, "DNSOverTLS=yes\nDNSStubListener=no\n");
    host.refuses(TAKE_OVER, "DNSStubListener=yes");

    let host = Tree::resolved().with(CONFIG, "DNSOverTLS=yes\n");
    host.refuses(
        &format!("{TAKE_OVER} --upstream 10.1.0.2"),
        "10.1.0.2:53 would be asked in clear",
    );
    host.run(&format!("{TAKE_OVER} --upstream tls://10.1.0.2")).success();
}

#[test]
fn resolved_as_an_upstream_is_not_pointed_back_at_unloop() {
    let host = Tree::resolved();
    host.run(&format!("{TAKE_OVER} --upstream 127.0.0.53")).success();
    assert!(!host.read(DROP_IN).contains("DNS="));
}
