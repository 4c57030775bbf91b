//! k3s, RKE2 and Docker give containers 8.8.8.8 if they reject the host's resolv.conf.

use super::tree::Tree;
use super::*;

#[test]
fn a_k3s_or_rke2_that_comes_after_a_take_over_is_handed_unloop() {
    for (unit, command) in
        [("k3s", "k3s server"), ("k3s-agent", "k3s agent"), ("rke2-agent", "rke2 agent")]
    {
        for install in ["install systemd --take-over", "install k3s --take-over"] {
            let host = Tree::plain();
            host.run(install).success();
            // As k3s's uninstall script does.
            let _ = std::fs::remove_dir_all(host.path("/etc/rancher"));
            let text = format!("[Service]\nExecStart=/usr/local/bin/{command}\n");
            host.write(&format!("/etc/systemd/system/{unit}.service"), text);
            let report = host.run("doctor --offline --json").json()["findings"].to_string();
            assert!(report.starts_with('[') && !report.contains("8.8.8.8"), "{unit}: {report}");
            assert_eq!(host.lines(POD_RESOLV_CONF)[0], "nameserver 169.254.53.53");
        }
    }
}

#[test]
fn a_variable_in_k3ss_own_unit_is_not_shadowed() {
    let unit = "[Service]\nEnvironment=K3S_RESOLV_CONF=/etc/custom\nExecStart=/bin/k3s server\n";
    let host = Tree::plain()
        .with("/etc/systemd/system/k3s.service", unit)
        .with("/etc/custom", "nameserver 10.7.0.1\n");
    for _ in 0..2 {
        host.run("install k3s").success();
        assert_eq!(host.forwards()[0], "/etc/custom");
    }
}

#[test]
fn docker_is_never_left_with_a_loopback_nameserver_alone() {
    let loopback = "install systemd --take-over --listen 127.0.0.1";
    let host = Tree::resolved().with("/usr/bin/dockerd", "");
    host.refuses(loopback, "Docker would send them to 8.8.8.8");
    host.run("install systemd --take-over").success();
    assert_eq!(host.lines(HOST_RESOLV_CONF)[0], "nameserver 169.254.53.53");

    host.write("/etc/docker/daemon.json", r#"{"dns": ["10.1.0.2"]}"#);
    host.run(loopback).success().says("before adding Docker, k3s or RKE2");
    assert!(!host.has("/etc/systemd/system/k3s.service.d/00-unloop.conf"));
}
