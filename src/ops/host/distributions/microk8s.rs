//! MicroK8s: one file of arguments for each component.

use std::path::Path;

use anyhow::Context;

use crate::ops::host::flags::Flags;
use crate::ops::host::setting::parse_list;
use crate::ops::host::unit::Environment;
use crate::ops::host::{Distribution, Node, Origin, Role, Root, Setting, kubelet};

pub(super) const DATA_DIR: &str = "/var/snap/microk8s/current";
pub(super) const KUBELET_ARGS: &str = "/var/snap/microk8s/current/args/kubelet";
/// The arguments of the process that holds the kubelet. Unlike the others, a shell expands them.
pub const KUBELITE_ARGS: &str = "/var/snap/microk8s/current/args/kubelite";
/// What precedes and follows the path in [`kubelite_line`].
const AROUND_PATH: [&str; 2] = [
    "--kubelet-args-file=$(cd $SNAP_DATA/args; { cat kubelet; echo; echo --resolv-conf=",
    "; } >kubelet.unloop; echo $SNAP_DATA/args/kubelet.unloop)",
];

/// A line for [`KUBELITE_ARGS`] that, at each start, adds `--resolv-conf` to a copy of the
/// kubelet's arguments.
pub fn kubelite_line(resolv_conf: &str) -> String {
    AROUND_PATH.join(resolv_conf)
}

pub(super) fn read(root: &Root) -> anyhow::Result<Node> {
    let mut node = Node::with_defaults(Distribution::MicroK8s, Origin::Assumed);
    node.unit = "snap.microk8s.daemon-kubelite".to_owned();
    node.config_file = KUBELET_ARGS.into();
    node.data_dir = DATA_DIR.into();

    // A worker keeps the arguments of an API server that it no longer runs.
    if root.exists(node.data_dir.join("var/lock/clustered.lock")) {
        node.role = Role::Agent;
    } else {
        let name = "service-cluster-ip-range";
        node.set_service_cidrs(parse_list(name, arguments(root, "kube-apiserver")?.last(name))?);
    }
    let proxy = arguments(root, "kube-proxy")?;
    if let Some(cidrs) = parse_list("cluster-cidr", proxy.last("cluster-cidr"))? {
        node.pod_cidrs = cidrs;
    }
    kubelet::apply(&mut node, root, &arguments(root, "kubelet")?)?;
    let [before, after] = AROUND_PATH;
    let kubelite = root.read_text(KUBELITE_ARGS)?.unwrap_or_default();
    let added = kubelite.lines().filter_map(|line| line.strip_prefix(before)?.strip_suffix(after));
    let setting = |path: &str| Setting::new(path.into(), Origin::Flag(KUBELITE_ARGS.into()));
    node.resolv_confs.extend(added.map(setting));
    Ok(node)
}

fn arguments(root: &Root, component: &str) -> anyhow::Result<Flags> {
    let file = Path::new(DATA_DIR).join("args").join(component);
    let text = root.read_text(&file)?.unwrap_or_default().replace('\r', "");
    let words =
        shlex::split(&text).with_context(|| format!("{} has an open quote", file.display()))?;
    let mut environment = Environment::default();
    environment.set("SNAP", "/snap/microk8s/current", &file);
    environment.set("SNAP_DATA", DATA_DIR, &file);
    environment.set("SNAP_COMMON", "/var/snap/microk8s/common", &file);
    Ok(environment.expand(&words, &file))
}
