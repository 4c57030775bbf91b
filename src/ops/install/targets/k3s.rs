//! k3s: a drop-in sets `resolv-conf`. Neither a restart nor an upgrade touches it.

use std::path::Path;

use super::{ClusterTarget, cluster};
use crate::ops::host::{Distribution, Node, Origin};
use crate::ops::install::{FileKind, FileState, HEADER, PlanBuilder, paths};

pub(super) const TARGET: ClusterTarget = ClusterTarget {
    distribution: Distribution::K3s,
    name: "k3s",
    kubectl: "kubectl",
    units: &["k3s", "k3s-agent"],
    overwrites_resolv_conf_setting: false,
    configure_kubelet,
};

pub(super) fn configure_kubelet(builder: &mut PlanBuilder, node: &Node) -> anyhow::Result<()> {
    let drop_in = node.config_file.with_added_extension("d").join(paths::DROP_IN_NAME);
    let text = format!("{HEADER}resolv-conf: {}\n", paths::KUBELET_RESOLV_CONF);
    builder.put(FileKind::ClusterDropIn, &drop_in, FileState::text(text))?;

    let winner = node.resolv_conf().filter(|setting| !cluster::is_ours(setting));
    if let Some(setting) = winner.filter(|setting| outranks(&setting.origin, &drop_in)) {
        let (file, origin) = (setting.value.display(), &setting.origin);
        builder.warn(format!(
            "resolv-conf is {file} ({origin}), which outranks {}: CoreDNS will not use unloop",
            drop_in.display()
        ));
        builder.plan.left_to_do.push(format!(
            "Remove that resolv-conf ({origin}). After editing a unit: systemctl daemon-reload"
        ));
    }
    Ok(())
}

fn outranks(origin: &Origin, drop_in: &Path) -> bool {
    match origin {
        Origin::Flag(_) | Origin::KubeletConfig(_) | Origin::KubeletArg(_) => true,
        Origin::Config(file) => file.parent() == drop_in.parent() && file.as_path() > drop_in,
        Origin::Assumed | Origin::Default | Origin::Generated(_) | Origin::Environment(_) => false,
    }
}
