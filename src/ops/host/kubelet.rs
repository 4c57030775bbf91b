//! The kubelet's own settings: its configuration files, and the flags that outrank them.

use std::path::{Path, PathBuf};

use super::flags::Flags;
use super::setting::parse_list;
use super::{Node, Origin, Root, Setting, yaml};

/// Applies `--config`, then the drop-ins in `--config-dir`, then the other flags.
pub(super) fn apply(node: &mut Node, root: &Root, flags: &Flags) -> anyhow::Result<()> {
    if let Some(file) = flags.last("config") {
        apply_file(node, root, Path::new(&file.value), Origin::KubeletConfig)?;
    }
    if let Some(dir) = flags.last("config-dir") {
        for file in root.list_files(dir.value, &["conf"])? {
            apply_file(node, root, &file, Origin::KubeletConfig)?;
        }
    }
    node.resolv_confs.extend(flags.all("resolv-conf").into_iter().map(|s| s.map(PathBuf::from)));
    if let Some(addresses) = parse_list("cluster-dns", flags.all("cluster-dns"))? {
        node.cluster_dns = addresses;
    }
    if let Some(domain) = flags.last("cluster-domain") {
        node.cluster_domain = domain;
    }
    if let Some(addresses) = parse_list("node-ip", flags.last("node-ip"))? {
        node.addresses = Some(addresses);
    }
    if let Some(name) = flags.last("hostname-override") {
        node.name = Some(name.value);
    }
    Ok(())
}

/// Applies a KubeletConfiguration, if the file exists.
pub(super) fn apply_file(
    node: &mut Node,
    root: &Root,
    file: &Path,
    origin: fn(PathBuf) -> Origin,
) -> anyhow::Result<()> {
    let config = yaml::document(root, file)?;
    let field = |name: &str| {
        let values = yaml::strings(&config[name]).into_iter();
        values.map(|value| Setting::new(value, origin(file.to_owned())))
    };
    node.resolv_confs.extend(field("resolvConf").map(|path| path.map(PathBuf::from)));
    if let Some(addresses) = parse_list("clusterDNS", field("clusterDNS"))? {
        node.cluster_dns = addresses;
    }
    if let Some(domain) = field("clusterDomain").next() {
        node.cluster_domain = domain;
    }
    Ok(())
}
