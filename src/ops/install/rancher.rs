//! k3s and RKE2: a drop-in sets `resolv-conf`. Neither a restart nor an upgrade touches it.

use std::path::Path;

use super::draft::Draft;
use super::entry::Entry;
use super::record::Part;
use super::{HEADER, cluster, paths};
use crate::ops::host::{Node, Origin};

pub(super) fn wire(draft: &mut Draft<'_>, node: &Node) -> anyhow::Result<()> {
    let drop_in = node.config_file.with_added_extension("d").join(paths::DROP_IN_NAME);
    let text = format!("{HEADER}resolv-conf: {}\n", paths::KUBELET_RESOLV_CONF);
    draft.put(Part::ClusterDropIn, &drop_in, Entry::text(text))?;

    let winner = node.resolv_conf().filter(|setting| !cluster::is_ours(setting));
    if let Some(setting) = winner.filter(|setting| outranks(&setting.origin, &drop_in)) {
        let (file, origin) = (setting.value.display(), &setting.origin);
        draft.warn(format!(
            "resolv-conf is {file} ({origin}), which outranks {}: CoreDNS will not use unloop",
            drop_in.display()
        ));
        draft.plan.left_to_do.push(format!(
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
