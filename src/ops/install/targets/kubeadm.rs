//! kubeadm: a drop-in for the kubelet's unit adds `--resolv-conf`.
//!
//! `kubeadm upgrade` rewrites the kubelet's configuration and its flags file, and the package owns
//! the unit and `/etc/default/kubelet`. A drop-in is ours alone, and a flag outranks `resolvConf`.

use std::path::Path;

use anyhow::{bail, ensure};

use super::{ClusterTarget, cluster};
use crate::ops::host::{Distribution, Node, Origin, Unit};
use crate::ops::install::{FileKind, FileState, HEADER, PlanBuilder, paths};

pub(super) const TARGET: ClusterTarget = ClusterTarget {
    distribution: Distribution::Kubeadm,
    name: "the kubelet",
    kubectl: "kubectl",
    units: &["kubelet"],
    overwrites_resolv_conf_setting: false,
    configure_kubelet,
};

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-unloop.conf";
/// Of the variables in kubeadm's `ExecStart`, the one that neither kubeadm nor users rewrite.
const VARIABLE: &str = "KUBELET_CONFIG_ARGS";
const USUAL_VALUE: &str = "--config=/var/lib/kubelet/config.yaml";

fn configure_kubelet(builder: &mut PlanBuilder, node: &Node) -> anyhow::Result<()> {
    let flag = format!("--resolv-conf={}", paths::KUBELET_RESOLV_CONF);
    let unit = Unit::read_without(&builder.root, &node.unit, Some(Path::new(DROP_IN)))?;
    let by_hand = "run `unloop install systemd --take-over`, and give the kubelet \
                   --resolv-conf=/etc/resolv.conf";
    // A command without flags is that of the kubelet's package, before kubeadm's has come.
    ensure!(
        unit.exec_start.len() <= 1 || unit.exec_start.contains(&format!("${VARIABLE}")),
        "kubelet.service is not kubeadm's, as its ExecStart lacks ${VARIABLE}: {by_hand}"
    );
    let former = unit.variable(VARIABLE);
    let set_in = former.as_ref().and_then(|setting| setting.origin.file());
    if let Some(file) = set_in.filter(|file| !is_outranked(file)) {
        bail!("{VARIABLE} is set in {}, which outranks {DROP_IN}: {by_hand}", file.display());
    }
    let value = former.as_ref().map_or(USUAL_VALUE, |setting| &setting.value);
    let value = value.replace('\\', r"\\").replace('"', r#"\""#);
    let text = format!("{HEADER}[Service]\nEnvironment=\"{VARIABLE}={value} {flag}\"\n");
    builder.put(FileKind::ClusterDropIn, DROP_IN, FileState::text(text))?;

    let winner = node.resolv_conf().filter(|setting| !cluster::is_ours(setting));
    if let Some(setting) = winner
        && matches!(&setting.origin, Origin::Flag(file) if Some(&**file) != set_in)
    {
        let (file, origin) = (setting.value.display(), &setting.origin);
        builder.warn(format!(
            "--resolv-conf is {file} ({origin}), which outranks {DROP_IN}: CoreDNS will not use unloop"
        ));
        builder.plan.left_to_do.push(format!(
            "Remove that --resolv-conf ({origin}). After editing a unit: systemctl daemon-reload"
        ));
    }
    Ok(())
}

/// Drop-ins are read after the unit, by name. Environment files outrank them all.
fn is_outranked(file: &Path) -> bool {
    let is_drop_in = file.parent().is_some_and(|dir| dir.ends_with("kubelet.service.d"));
    file.ends_with("kubelet.service")
        || is_drop_in && file.file_name() < Path::new(DROP_IN).file_name()
}
