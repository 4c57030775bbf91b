//! kubeadm: a kubelet under systemd, and a control plane in static pods.

use std::path::Path;

use crate::ops::host::flags::Flags;
use crate::ops::host::setting::parse_list;
use crate::ops::host::unit::{Environment, Unit};
use crate::ops::host::{Distribution, Node, Origin, Role, Root, Setting, kubelet, yaml};

pub(super) const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub(super) const FLAGS_FILE: &str = "/var/lib/kubelet/kubeadm-flags.env";

pub(super) fn read(root: &Root) -> anyhow::Result<Node> {
    let mut node = Node::with_defaults(Distribution::Kubeadm, Origin::Assumed);
    node.unit = "kubelet".to_owned();
    node.data_dir = "/var/lib/kubelet".into();

    let api_server = static_pod_flags(root, "kube-apiserver")?;
    if api_server.0.is_empty() {
        node.role = Role::Agent;
    }
    let name = "service-cluster-ip-range";
    node.set_service_cidrs(parse_list(name, api_server.last(name))?);
    let controllers = static_pod_flags(root, "kube-controller-manager")?;
    if let Some(cidrs) = parse_list("cluster-cidr", controllers.last("cluster-cidr"))? {
        node.pod_cidrs = cidrs;
    }

    let mut flags = Unit::read(root, "kubelet")?.command;
    // kubelet.service itself has no flags: they come with kubeadm's drop-in.
    if flags.0.len() <= 1 {
        flags = stock_flags(root)?;
    }
    node.config_file = flags.last("config").map_or(KUBELET_CONFIG.into(), |file| file.value.into());
    kubelet::apply(&mut node, root, &flags)?;
    Ok(node)
}

/// The flags that kubeadm's drop-in would give the kubelet.
fn stock_flags(root: &Root) -> anyhow::Result<Flags> {
    let mut environment = Environment::default();
    for file in [FLAGS_FILE, "/etc/default/kubelet", "/etc/sysconfig/kubelet"] {
        environment.load(root, Path::new(file))?;
    }
    let words = ["--config", KUBELET_CONFIG, "$KUBELET_KUBEADM_ARGS", "$KUBELET_EXTRA_ARGS"];
    Ok(environment.expand(&words.map(str::to_owned), Path::new(FLAGS_FILE)))
}

fn static_pod_flags(root: &Root, component: &str) -> anyhow::Result<Flags> {
    let file = Path::new("/etc/kubernetes/manifests").join(format!("{component}.yaml"));
    let pod = yaml::document(root, &file)?;
    let container = &pod["spec"]["containers"][0];
    let words = ["command", "args"].into_iter().flat_map(|key| yaml::strings(&container[key]));
    Ok(Flags(words.map(|word| Setting::new(word, Origin::Flag(file.clone()))).collect()))
}
