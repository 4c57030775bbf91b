//! The kubeadm target.

use super::tree::Tree;

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-unloop.conf";
const STOCK: &str = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf";
const DEFAULTS: &str = "/etc/default/kubelet";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

fn node() -> Tree {
    let stock = "tests/node/files/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf";
    Tree::resolved()
        .with(STOCK, crate::support::repository_text(stock))
        .with(CONFIG, format!("resolvConf: {RESOLVED}\nclusterDNS: [10.50.0.10]\n"))
}

fn wiring(flags: &str) -> [String; 2] {
    let value = format!("{flags} --resolv-conf=/etc/unloop/resolv.conf");
    ["[Service]".to_owned(), format!("Environment=\"KUBELET_CONFIG_ARGS={value}\"")]
}

#[test]
fn the_kubelet_is_wired_once_and_unwired() {
    let host = node();
    let before = host.snapshot();
    host.run("install kubeadm").success().says("systemctl restart kubelet");
    assert_eq!(host.lines(DROP_IN), wiring(&format!("--config={CONFIG}")));
    assert_eq!(host.forwards(), [RESOLVED, "10.50.0.10"]);

    let again = host.run("install kubeadm").success().says("No file needs to change");
    assert!(!again.stdout.contains("Left to do"), "{}", again.stdout);
    let upgrade = host.run("install kubeadm --upstream 10.1.0.2").success();
    assert!(!upgrade.stdout.contains("Left to do"), "{}", upgrade.stdout);
    host.run("install kubeadm --listen 169.254.53.54").success().says("systemctl restart kubelet");

    host.run("uninstall kubeadm").success();
    assert_eq!(host.snapshot(), before);
}

#[test]
fn the_variable_keeps_the_value_that_the_administrator_gave_it() {
    let host = node();
    host.run("install kubeadm").success();
    let own = "[Service]\nEnvironment='KUBELET_CONFIG_ARGS=--config \"/etc/my kubelet\"'\n";
    host.write("/etc/systemd/system/kubelet.service.d/20-own.conf", own);
    host.run("install kubeadm").success();
    assert_eq!(host.lines(DROP_IN), wiring(r#"--config \"/etc/my kubelet\""#));
}

#[test]
fn it_can_be_installed_before_kubeadm() {
    let host = Tree::resolved();
    host.run("install kubeadm").success().says("assumed --cluster-dns 10.96.0.10");
    assert_eq!(host.lines(DROP_IN), wiring(&format!("--config={CONFIG}")));
}

#[test]
fn a_kubelet_that_would_ignore_the_drop_in_is_reported() {
    let host = node().with(DEFAULTS, format!("KUBELET_EXTRA_ARGS=--resolv-conf={RESOLVED}\n"));
    host.run("install kubeadm").success().says("outranks").says(DEFAULTS).says("1. Remove");

    node().with(DEFAULTS, "KUBELET_CONFIG_ARGS=--v=2\n").refuses("install kubeadm", DEFAULTS);
    let other = "[Service]\nExecStart=/usr/bin/kubelet $KUBELET_ARGS\n";
    node().with(STOCK, other).refuses("install kubeadm", "is not kubeadm's");
}

#[test]
fn a_take_over_that_pods_would_bypass_names_the_target() {
    node().run("install systemd --take-over").success().says("unloop install kubeadm");
}
