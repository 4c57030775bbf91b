//! What every target promises about files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::tree::{LAN, Tree};
use super::*;
use crate::support::*;

const BINARY: &str = "/usr/local/bin/unloop";

#[test]
fn the_installed_binary_loads_the_installed_corefile() {
    let host = Tree::plain();
    host.run("install systemd").success().says("127.0.0.1").says("only with --take-over");

    let mut check = host.sandbox.command(host.path(BINARY).to_str().unwrap());
    run(check.arg("check").arg(host.path(COREFILE))).success();
    assert!(host.lines(COREFILE).contains(&"bind 127.0.0.1".to_owned()));
    assert_eq!(host.forwards(), [HOST_RESOLV_CONF]);
    assert_eq!(host.read(HOST_RESOLV_CONF), LAN);
    let link = host.path("/etc/systemd/system/multi-user.target.wants/unloop.service");
    assert_eq!(link.read_link().unwrap(), Path::new(UNIT));
    assert!(!host.has("/var/lib/unloop/upstreams.conf"));
}

#[test]
fn the_kernel_cache_and_its_privileges_stay_until_they_are_turned_off() {
    let host = Tree::plain();
    for (option, is_on) in
        [("", false), (" --kernel-cache", true), ("", true), (" --kernel-cache=false", false)]
    {
        host.run(&format!("install systemd{option}")).success();
        assert_eq!(host.read(COREFILE).contains("kernel_cache"), is_on, "{option}");
        assert_eq!(host.read(UNIT).contains("CAP_BPF"), is_on, "{option}");
    }
}

#[test]
fn every_target_is_idempotent_and_is_undone_byte_for_byte() {
    for target in ["systemd", "k3s", "rke2", "microk8s"] {
        let arguments = "/var/snap/microk8s/7/args/kubelet";
        let host = Tree::resolved()
            .with(BINARY, b"an older\0build")
            .with_mode(BINARY, 0o700)
            .with(COREFILE, b"# not UTF-8: \xff\r\n")
            .with(arguments, "--resolv-conf /etc/resolv.conf\n--v=2")
            .with_mode(arguments, 0o660)
            .with_link("/var/snap/microk8s/current", "7")
            .with("/var/lib/unloop/upstreams.conf", "nameserver 10.1.0.2\n");
        let before = host.snapshot();

        host.run(&format!("install {target} --take-over")).success().says("etc-unloop-Corefile");
        let installed = host.snapshot();
        let inode = || host.path(COREFILE).metadata().unwrap().ino();
        let first = inode();
        host.run(&format!("install {target}")).success().says("No file needs to change");
        assert_eq!((host.snapshot(), inode()), (installed, first), "{target}");

        host.run(&format!("uninstall {target}")).success();
        assert_eq!(host.snapshot(), before, "{target}");
        host.run(&format!("uninstall {target}")).success().says("not installed");
    }
}

#[test]
fn an_empty_root_is_empty_again_afterwards() {
    let host = Tree::empty();
    host.run("install k3s").success().says("names no nameserver yet");
    host.refuses("uninstall systemd", "installed for k3s");
    host.refuses("install rke2", "uninstall k3s");
    host.run("uninstall k3s").success();
    assert_eq!(host.snapshot(), Default::default());
}

#[test]
fn a_dry_run_shows_the_diff_and_changes_nothing() {
    let host = Tree::plain();
    let before = host.snapshot();
    host.run("install k3s --take-over --dry-run")
        .success()
        .says("--- /etc/resolv.conf\n+++ /etc/resolv.conf\n")
        .says("-nameserver 192.168.1.1\n")
        .says("+resolv-conf: /etc/unloop/resolv.conf\n")
        .says("+(a program of ");
    let report = host.run("install k3s --dry-run --json").success().json();
    let changes = report["changes"].as_array().unwrap();
    assert!(changes.iter().any(|c| c["path"] == K3S_DROP_IN && c["action"] == "create"));
    assert_eq!(report["left_to_do"].as_array().unwrap().len(), 3);
    assert_eq!(host.snapshot(), before);
}

#[test]
fn bad_options_write_nothing() {
    let host = Tree::plain();
    for (option, value) in [
        ("--listen", "10.0.0.1:53"),
        ("--upstream", "10.0.0.300"),
        ("--upstream", "/etc/a\n}\n"),
        ("--upstream", "/etc/{$HOME}"),
        ("--cluster-domain", "a {\nwhoami"),
        ("--cluster-domain", "."),
    ] {
        host.run_args(&["install", "k3s", option, value]).expect_code(2).says(option);
    }
    host.refuses("install k3s --listen 0.0.0.0", "one unicast address");
    host.refuses("install k3s --listen 127.0.0.1", "the pod itself");
    host.refuses("install k3s --listen 10.43.0.53", "Service range");
    host.refuses("install k3s --listen 192.168.1.1", "did you mean --upstream");
    Tree::resolved().refuses("install k3s --listen 192.168.1.1", "did you mean --upstream");
    host.refuses("install k3s --upstream 169.254.53.53", "where unloop will listen");
    host.refuses("install k3s --upstream 10.43.0.10", "this cluster's DNS");
    let routes = "eth0 00000000 FE01A8C0 0003 0 0 0 00000000 0 0 0\n";
    Tree::plain()
        .with("/proc/net/route", routes)
        .refuses("install k3s --listen 192.168.1.254", "router");
    host.refuses("install systemd --listen 127.0.0.53", "systemd-resolved");
    host.refuses("install systemd --cluster-domain a.test", "needs --cluster-dns");
    host.refuses("install systemd --take-over --upstream /etc/resolv.conf", "only unloop itself");
    host.refuses("install microk8s", "install MicroK8s first");
    let too_many: String = (1..=16).map(|n| format!(" --upstream 10.0.0.{n}")).collect();
    host.refuses(&format!("install systemd{too_many}"), "would not load");
    assert!(!host.has("/etc/unloop"));
}

#[test]
fn upstreams_stay_whole_and_an_unreadable_file_is_pointed_out() {
    let host = Tree::plain().with("/etc/my #1", LAN).with_mode("/etc/my #1", 0o600);
    host.run_args(&["install", "systemd", "--upstream", "/etc/my #1", "--upstream", "10.0.0.1:54"])
        .success()
        .says("cannot read /etc/my #1");
    assert_eq!(host.forwards(), ["\"/etc/my #1\" 10.0.0.1:54"]);
}

#[test]
fn edits_are_never_lost() {
    let host = Tree::plain();
    host.run("install systemd").success();
    let edited = host.read(COREFILE).replace("cache {", "log\ncache {");
    host.write(COREFILE, &edited);

    host.run("install systemd").success().says("stays as it is");
    host.refuses("install systemd --upstream 10.0.0.1", "has been edited");
    assert_eq!(host.read(COREFILE), edited);

    host.run("uninstall systemd").success().says("Corefile.unloop-saved");
    assert_eq!(host.read("/etc/unloop/Corefile.unloop-saved"), edited);
    assert!(!host.has(COREFILE));
}

#[test]
fn a_missing_backup_stops_uninstall_from_deleting_the_file() {
    let host = Tree::plain();
    host.run("install systemd --take-over").success();
    fs::remove_file(host.path("/etc/unloop/replaced/etc-resolv.conf")).unwrap();
    host.refuses("uninstall systemd", "etc-resolv.conf is gone");
}

#[test]
fn a_write_that_fails_halfway_is_undone() {
    // A directory has the name of the drop-in's temporary file, so writing that fails.
    let host = Tree::plain().with("/etc/rancher/k3s/config.yaml.d/.unloop-draft~/file", "");
    host.refuses("install k3s --take-over", "Every file is back as it was");
}

#[test]
fn links_do_not_lead_out_of_the_root() {
    let host = Tree::plain();
    let outside = host.sandbox.path("outside");
    fs::create_dir(&outside).unwrap();
    let host = host.with_link("/etc/unloop", outside.to_str().unwrap());
    host.run("install systemd").success();
    assert_eq!(outside.read_dir().unwrap().count(), 0);
    assert!(host.has(&format!("{}/Corefile", outside.display())));
}

#[test]
fn a_strict_umask_does_not_shut_the_service_out() {
    let host = Tree::plain();
    let script = r#"umask 077 && exec "$0" install k3s --root host"#;
    run(host.sandbox.command("sh").args(["-c", script, UNLOOP])).success();
    let mode = |path| host.path(path).metadata().unwrap().mode() & 0o777;
    assert_eq!(["/etc/unloop", COREFILE, BINARY].map(mode), [0o755, 0o644, 0o755]);
}

#[test]
fn the_packages_binary_is_used_where_it_is() {
    let host = Tree::plain()
        .with("/usr/bin/unloop", fs::read(UNLOOP).unwrap())
        .with_mode("/usr/bin/unloop", 0o755);
    host.run("install systemd").success();
    assert!(host.read(UNIT).contains("\nExecStart=/usr/bin/unloop serve "));
    assert!(!host.has(BINARY));
}

#[test]
#[ignore = "needs systemd-analyze and ip"]
fn systemd_accepts_each_form_of_the_unit() {
    for words in ["install systemd", "install k3s", "install rke2 --listen 192.168.1.53"] {
        let host = Tree::plain();
        host.run(words).success();
        // `systemd-analyze verify` checks that each program exists.
        let unit = host.sandbox.write("unloop.service", host.read(UNIT).replace(BINARY, UNLOOP));
        let verdict = run(Command::new("systemd-analyze").arg("verify").arg(&unit)).success();
        assert!(!verdict.output().contains("unloop"), "{words}: {}", verdict.output());
        let exposure = ["security", "--offline=true", "--threshold=20"];
        run(Command::new("systemd-analyze").args(exposure).arg(&unit)).success();
    }
}

#[test]
#[cfg(feature = "kubernetes")]
fn the_service_follows_a_cluster_until_it_is_told_not_to() {
    let host = Tree::plain();
    let credential = "LoadCredential=kubeconfig:/root/follower.yaml";
    host.run("install systemd --follow-cluster /root/follower.yaml")
        .success()
        .says("does not exist");
    host.run("install systemd").success();
    assert!(host.lines(UNIT).iter().any(|line| line == credential));
    assert!(host.read(UNIT).contains("Environment=UNLOOP_FOLLOW_CLUSTER="));

    host.run("install systemd --follow-cluster /root/%n").expect_code(2).says("goes into a unit");
    host.run("install systemd --follow-cluster none").success();
    assert!(!host.read(UNIT).contains("kubeconfig"));
}
