//! The k3s, RKE2 and MicroK8s targets.

use super::tree::Tree;
use super::*;

const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const K3S_UNIT: &str = "/etc/systemd/system/k3s.service";
const KUBELET_ARGUMENTS: &str = "/var/snap/microk8s/current/args/kubelet";
const CUSTOM: &str = "nameserver 10.7.0.1\nsearch corp.example\n";

#[test]
fn k3s_is_handed_a_resolv_conf_that_names_only_unloop() {
    let host = Tree::plain().with(CONFIG, "service-cidr: 10.50.0.0/16\ncluster-domain: k.test\n");
    let report = host.run("install k3s").success();
    assert!(!report.stdout.contains("warning"), "{}", report.stdout);
    report.says("every node").says("systemctl restart k3s\n").says("k8s-app=kube-dns");

    assert_eq!(host.lines(K3S_DROP_IN), ["resolv-conf: /etc/unloop/resolv.conf"]);
    let expected = ["nameserver 169.254.53.53", "search lan", "options ndots:2"];
    assert_eq!(host.lines(POD_RESOLV_CONF), expected);
    assert_eq!(host.forwards(), [HOST_RESOLV_CONF, "10.50.0.10"]);
    assert!(host.read(COREFILE).contains("\nk.test:53 {\n"));
    let unit = host.read(UNIT);
    assert!(unit.contains("\nBefore=k3s.service\n") && unit.contains(" 169.254.53.53/32 dev lo"));
}

#[test]
fn an_agent_says_what_it_assumed() {
    let unit = "/usr/lib/systemd/system/rke2-agent.service";
    let host = Tree::plain().with(unit, "[Service]\nExecStart=/usr/bin/rke2 agent\n");
    host.run("install rke2")
        .success()
        .says("assumed --cluster-dns 10.43.0.10")
        .says("assumed --cluster-domain cluster.local")
        .says("systemctl restart rke2-agent");
    assert!(host.has("/etc/rancher/rke2/config.yaml.d/zz-unloop.yaml"));

    let told = host.run("install rke2 --cluster-dns 10.9.0.10 --cluster-domain K.test.").success();
    assert!(!told.says("k.test go to the cluster's DNS at 10.9.0.10").stdout.contains("assumed"));
}

#[test]
fn a_resolv_conf_already_set_supplies_the_upstreams() {
    let host = Tree::plain().with(CONFIG, "resolv-conf: /etc/custom\n").with("/etc/custom", CUSTOM);
    for _ in 0..2 {
        assert!(!host.run("install k3s").success().stdout.contains("outranks"));
        assert_eq!(host.forwards()[0], "/etc/custom");
        assert_eq!(host.lines(POD_RESOLV_CONF)[1], "search corp.example");
    }
    let host = host.with_mode("/etc/custom", 0o600);
    host.run("install k3s").success();
    assert_eq!(host.forwards()[0], "10.7.0.1", "the service could not read the file");
}

#[test]
fn a_setting_that_outranks_the_drop_in_is_reported() {
    for (file, text) in [
        (K3S_UNIT, "[Service]\nExecStart=/usr/local/bin/k3s server --resolv-conf /etc/custom\n"),
        (CONFIG, "kubelet-arg: [resolv-conf=/etc/custom]\n"),
        ("/etc/rancher/k3s/config.yaml.d/zzz.yaml", "resolv-conf: /etc/custom\n"),
    ] {
        let host = Tree::plain().with(file, text).with("/etc/custom", CUSTOM);
        host.run("install k3s").success().says("outranks").says(file).says("1. Remove");
        assert_eq!(host.forwards()[0], "/etc/custom");
    }
}

#[test]
fn stubs_and_servers_that_lead_back_are_left_out() {
    let servers = ["127.0.1.1", "169.254.53.53", "10.43.0.10", "192.168.1.1", "fd00::1"];
    let listed = servers.map(|server| format!("nameserver {server}\n")).concat();
    let host = Tree::empty().with(HOST_RESOLV_CONF, listed);
    host.run("install k3s").success();
    assert_eq!(host.forwards()[0], "192.168.1.1 fd00::1");

    host.write(HOST_RESOLV_CONF, "nameserver 127.0.0.1\n");
    host.refuses("install k3s", "--upstream");
}

#[test]
fn another_address_is_remembered_and_admitted_with_public_pods() {
    let host = Tree::plain().with(CONFIG, "cluster-cidr: 198.18.0.0/16\n");
    host.run("install k3s").success();
    host.run("install k3s --listen 203.0.113.53").success().says("still ask 169.254.53.53");
    host.run("install k3s").success().says("No file needs to change");
    assert_eq!(host.lines(POD_RESOLV_CONF)[0], "nameserver 203.0.113.53");
    assert!(host.read(COREFILE).contains(" 198.18.0.0/16 203.0.113.53/32\n"));
}

#[test]
fn microk8s_keeps_its_own_later_changes_to_the_arguments() {
    let host = Tree::plain()
        .with(KUBELET_ARGUMENTS, "--resolv-conf=/etc/custom\n--v=2\n")
        .with("/etc/custom", CUSTOM);
    host.run("install microk8s").success().says("snap.microk8s.daemon-kubelite");
    assert_eq!(host.read(KUBELET_ARGUMENTS), "--v=2\n--resolv-conf=/etc/unloop/resolv.conf\n");

    host.write(KUBELET_ARGUMENTS, host.read(KUBELET_ARGUMENTS) + "--cluster-dns=10.152.183.9\n");
    host.run("install microk8s").success();
    assert_eq!(host.forwards(), ["/etc/custom", "10.152.183.9"]);

    host.write(KUBELET_ARGUMENTS, host.read(KUBELET_ARGUMENTS) + "--max-pods=9\n");
    host.run("uninstall microk8s").success();
    let kept = ["--v=2", "--cluster-dns=10.152.183.9", "--max-pods=9", "--resolv-conf=/etc/custom"];
    assert_eq!(host.lines(KUBELET_ARGUMENTS), kept);
}

#[test]
fn microk8s_join_has_nothing_of_ours_to_copy() {
    let (dir, own) = ("/var/snap/microk8s/current", "--resolv-conf=/etc/custom\n--v=2");
    let kubelite = format!("{dir}/args/kubelite");
    let host = Tree::plain()
        .with(KUBELET_ARGUMENTS, own)
        .with(
            &kubelite,
            "--kubelet-args-file=$SNAP_DATA/args/kubelet\n--start-control-plane=true\n",
        )
        .with("/etc/custom", CUSTOM);
    host.run("install microk8s").success();
    assert_eq!(host.read(KUBELET_ARGUMENTS), own);
    assert_eq!(host.forwards()[0], "/etc/custom");

    // Joining a cluster replaces this node's file, and makes it a worker.
    host.write(KUBELET_ARGUMENTS, "--v=3\n");
    host.write(&kubelite, host.read(&kubelite).replace("=true", "=false"));
    // MicroK8s has bash expand the file into an array, and the last of a flag counts.
    let start =
        r#"set -e; declare -a words="($(<"$SNAP_DATA/args/kubelite"))"; cat "${words[-1]#*=}""#;
    let mut bash = host.sandbox.command("bash");
    let started = crate::support::run(bash.args(["-c", start]).env("SNAP_DATA", host.path(dir)));
    assert_eq!(started.success().stdout, "--v=3\n\n--resolv-conf=/etc/unloop/resolv.conf\n");

    host.run("install microk8s").success();
    assert_eq!(host.lines(&kubelite).len(), 3);
    host.run("uninstall microk8s").success();
    let stock = ["--kubelet-args-file=$SNAP_DATA/args/kubelet", "--start-control-plane=false"];
    assert_eq!(host.lines(&kubelite), stock);
}

#[test]
fn a_flag_that_microk8s_join_has_copied_is_taken_out_for_good() {
    let host = Tree::resolved()
        .with(KUBELET_ARGUMENTS, "--resolv-conf=/etc/unloop/resolv.conf\n")
        .with("/var/snap/microk8s/current/args/kubelite", "");
    host.run("install microk8s").success();
    host.run("uninstall microk8s").success();
    assert_eq!(host.lines(KUBELET_ARGUMENTS), ["--resolv-conf=/run/systemd/resolve/resolv.conf"]);
}

#[test]
fn servers_that_loop_will_do_under_an_override() {
    let host = Tree::empty().with(HOST_RESOLV_CONF, "nameserver 10.43.0.10\n");
    host.refuses("install k3s", "--upstream");
    host.write("/var/lib/unloop/upstreams.conf", "nameserver 10.1.0.2\n");
    host.run("install k3s").success();
}

#[test]
fn an_argument_that_was_removed_again_stays_removed() {
    let host = Tree::plain().with(KUBELET_ARGUMENTS, "--a=1\n");
    host.run("install microk8s").success();
    let wired = host.read(KUBELET_ARGUMENTS);
    host.write(KUBELET_ARGUMENTS, format!("{wired}--b=2\n"));
    host.run("install microk8s").success();
    host.write(KUBELET_ARGUMENTS, wired);
    host.run("uninstall microk8s").success();
    assert_eq!(host.read(KUBELET_ARGUMENTS), "--a=1\n");
}

#[test]
fn the_clusters_names_go_to_its_service_whatever_pods_are_told() {
    let host = Tree::plain().with(CONFIG, "kubelet-arg: [cluster-dns=169.254.53.53]\n");
    host.run("install k3s").success();
    assert_eq!(host.forwards()[1], "10.43.0.10");
}

#[test]
fn a_host_without_k3s_may_become_an_agent() {
    let host = Tree::plain();
    host.run("install k3s --take-over --listen 169.254.53.54")
        .success()
        .says("assumed --cluster-dns 10.43.0.10")
        .says("every node: unloop install k3s --take-over --listen 169.254.53.54\n");
    assert!(host.read(UNIT).contains("\nBefore=k3s-agent.service\n"));
}

#[test]
fn a_link_through_the_hosts_file_does_not_make_unloop_its_own_upstream() {
    let linked = "/run/resolvconf/resolv.conf";
    let host = Tree::empty()
        .with(linked, CUSTOM)
        .with_link(HOST_RESOLV_CONF, linked)
        .with_link("/etc/custom", "resolv.conf")
        .with(CONFIG, "resolv-conf: /etc/custom\n");
    host.refuses("install k3s --take-over --upstream /etc/custom", "only unloop itself");
    for _ in 0..2 {
        host.run("install k3s --take-over").success();
        assert_eq!(host.forwards()[0], linked);
    }
}
