use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;

const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const UNIT: &str = "/etc/systemd/system/k3s.service";

fn tree(files: &[(&str, &str)]) -> (TempDir, Root) {
    let dir = TempDir::new().unwrap();
    let root = Root::new(Some(dir.path())).unwrap();
    for (path, text) in files {
        let real = root.locate(path).unwrap();
        std::fs::create_dir_all(real.parent().unwrap()).unwrap();
        std::fs::write(real, text).unwrap();
    }
    (dir, root)
}

fn try_node(files: &[(&str, &str)]) -> anyhow::Result<Node> {
    let (_dir, root) = tree(files);
    Node::read(&root, Distribution::detect(&root).unwrap())
}

fn node(files: &[(&str, &str)]) -> Node {
    try_node(files).unwrap()
}

fn text<T: ToString>(setting: &Setting<Vec<T>>) -> String {
    setting.value.iter().map(T::to_string).collect::<Vec<_>>().join(",")
}

#[test]
fn links_stay_inside_the_root() {
    let (dir, root) = tree(&[("/run/stub", "inside"), ("/etc/other", "")]);
    symlink("/run/stub", dir.path().join("etc/absolute")).unwrap();
    symlink("../../../../run/stub", dir.path().join("etc/relative")).unwrap();
    symlink("/run", dir.path().join("folder")).unwrap();
    symlink("/etc/circle", dir.path().join("etc/circle")).unwrap();
    for path in ["/etc/absolute", "/etc/relative", "/folder/stub", "/../run/stub"] {
        assert_eq!(root.read_text(path).unwrap().as_deref(), Some("inside"), "{path}");
        assert_eq!(root.canonical(path).unwrap(), Path::new("/run/stub"));
    }
    assert!(root.locate_nofollow("/etc/absolute").unwrap().is_symlink());
    assert_eq!(root.read("/etc/passwd").unwrap(), None);
    assert!(root.read("/etc/circle").is_err());
}

#[test]
fn k3s_derives_a_dns_address_from_each_service_range() {
    let node = node(&[(CONFIG, "service-cidr: 10.50.0.0/16,fd00:43::/112\n")]);
    assert_eq!(text(&node.cluster_dns), "10.50.0.10,fd00:43::a");
    assert_eq!(node.pod_cidrs.origin, Origin::Default);
}

#[test]
fn drop_ins_replace_unless_the_key_ends_in_a_plus() {
    let node = node(&[
        (CONFIG, "cluster-cidr: 10.1.0.0/16\nservice-cidr: 10.2.0.0/16\n"),
        ("/etc/rancher/k3s/config.yaml.d/10.yml", "cluster-cidr+:\n  - fd00:1::/56\n"),
        ("/etc/rancher/k3s/config.yaml.d/20.yaml", "service-cidr: [10.3.0.0/16]\n"),
        ("/etc/rancher/k3s/config.yaml.d/25.yaml", "# nothing\n"),
        ("/etc/rancher/k3s/config.yaml.d/30.yaml.bak", "service-cidr: 10.4.0.0/16\n"),
    ]);
    assert_eq!(text(&node.pod_cidrs), "10.1.0.0/16,fd00:1::/56");
    assert_eq!(text(&node.service_cidrs), "10.3.0.0/16");
}

#[test]
fn resolv_conf_settings_come_in_order_of_rank() {
    let unit = "[Service]\nEnvironmentFile=-/etc/systemd/system/%N.service.env\n\
        ExecStart=/usr/local/bin/k3s \\\n  server \\\n# a comment\n\t'--resolv-conf' \\\n\t'/flag' \\\n\n";
    let node = node(&[
        (UNIT, unit),
        ("/etc/systemd/system/k3s.service.env", "K3S_RESOLV_CONF='/variable'\n"),
        (CONFIG, "resolv-conf: /config\nkubelet-arg:\n  - resolv-conf=/kubelet\n"),
    ]);
    let found: Vec<_> = node.resolv_confs.into_iter().map(|s| (s.value, s.origin)).collect();
    let expected: [(PathBuf, _); 4] = [
        ("/variable".into(), Origin::Environment(format!("{UNIT}.env").into())),
        ("/config".into(), Origin::Config(CONFIG.into())),
        ("/flag".into(), Origin::Flag(UNIT.into())),
        ("/kubelet".into(), Origin::KubeletArg(CONFIG.into())),
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_unit_drop_in_replaces_the_command_and_may_name_another_config() {
    let node = node(&[
        (UNIT, "[Service]\nExecStart=/usr/local/bin/k3s server --cluster-domain old\n"),
        (&format!("{UNIT}.d/a.conf"), "[Service]\nExecStart=\nExecStart=k3s server -c /k.yaml\n"),
        ("/k.yaml", "cluster-domain: new\n"),
    ]);
    assert_eq!(node.cluster_domain.value, "new");
}

#[test]
fn an_agent_only_knows_what_it_was_last_told() {
    let unit = ("/etc/systemd/system/k3s-agent.service", "[Service]\nExecStart=k3s agent\n");
    let fresh = node(&[unit]);
    assert_eq!((fresh.role, fresh.unit.as_str()), (Role::Agent, "k3s-agent"));
    assert_eq!(fresh.cluster_dns.known(), None);

    let generated = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf";
    let joined = node(&[unit, (generated, "clusterDNS: [10.9.0.10]\nresolvConf: /old\n")]);
    assert_eq!(text(joined.cluster_dns.known().unwrap()), "10.9.0.10");
    assert_eq!(joined.resolv_conf(), None);
    assert_eq!(joined.started_with.unwrap().value, Path::new("/old"));
}

#[test]
fn rke2_runs_the_unit_that_is_enabled() {
    let node = node(&[
        ("/usr/lib/systemd/system/rke2-server.service", "ExecStart=/usr/bin/rke2 server\n"),
        ("/usr/lib/systemd/system/rke2-agent.service", "ExecStart=/usr/bin/rke2 agent\n"),
        ("/etc/systemd/system/multi-user.target.wants/rke2-agent.service", ""),
    ]);
    assert_eq!((node.distribution, node.role), (Distribution::Rke2, Role::Agent));
}

#[test]
fn kubelet_flags_outrank_its_configuration() {
    let drop_in = "[Service]\nEnvironment=\"CONFIG=--config=/var/lib/kubelet/config.yaml\"\n\
        EnvironmentFile=-/etc/default/kubelet\nExecStart=\nExecStart=/bin/kubelet $CONFIG $EXTRA\n";
    let node = node(&[
        ("/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", drop_in),
        ("/var/lib/kubelet/config.yaml", "clusterDNS:\n- 10.96.0.10\nresolvConf: /file\n"),
        ("/etc/default/kubelet", "EXTRA=--v=2 --cluster-dns 10.96.0.53\n"),
    ]);
    assert_eq!(text(&node.cluster_dns), "10.96.0.53");
    assert_eq!(node.cluster_dns.origin, Origin::Flag("/etc/default/kubelet".into()));
    assert_eq!(node.resolv_conf().unwrap().value, Path::new("/file"));
}

#[test]
fn microk8s_arguments_expand_the_snap_variables() {
    let args = "# --resolv-conf=/no\n--resolv-conf=${SNAP_DATA}/r.conf\n--cluster-dns 10.1.2.3\n";
    let node = node(&[("/var/snap/microk8s/current/args/kubelet", args)]);
    assert_eq!(node.resolv_conf().unwrap().value, Path::new("/var/snap/microk8s/current/r.conf"));
    assert_eq!(text(&node.cluster_dns), "10.1.2.3");
}

#[test]
fn errors_name_the_file_and_keep_the_token_out() {
    for config in ["token: secret\nservice-cidr: nonsense\n", "token: secret\nkey: [\n", "words"] {
        let error = format!("{:#}", try_node(&[(CONFIG, config)]).unwrap_err());
        assert!(error.contains(CONFIG) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn k3s_rejects_a_file_with_one_bad_nameserver() {
    let inherited = |etc: &str| {
        let (_dir, root) = tree(&[(ETC_RESOLV_CONF, etc)]);
        Node::read(&root, Distribution::K3s).unwrap().inherited(&root).unwrap()
    };
    assert!(matches!(inherited("nameserver 10.0.0.1\n#nameserver ::1\n"), Inherited::File(_)));
    for unfit in ["127.0.0.53", "::1", "169.254.1.1", "fe80::1%eth0", "10.0.0.2:53", "0.0.0.0"] {
        let verdict = inherited(&format!("nameserver 10.0.0.1\nnameserver {unfit}\n"));
        assert!(matches!(verdict, Inherited::PublicFallback(_)), "{unfit}");
    }
}
