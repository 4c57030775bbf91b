//! `install`, `uninstall`, `generate`, and the configuration that is shipped.

mod clusters;
mod files;
mod first_release;
mod generate;
mod ipv6;
mod kubeadm;
mod live;
#[cfg(feature = "kubernetes")]
mod manifests;
mod public_fallback;
mod resolved;
mod running_host;
mod shipped;
mod take_over;
mod talos;
mod tenant;
mod tree;

use std::path::{Path, PathBuf};

const COREFILE: &str = "/etc/unloop/Corefile";
const UNIT: &str = "/etc/systemd/system/unloop.service";
const HOST_RESOLV_CONF: &str = "/etc/resolv.conf";
const POD_RESOLV_CONF: &str = "/etc/unloop/resolv.conf";
const K3S_DROP_IN: &str = "/etc/rancher/k3s/config.yaml.d/zz-unloop.yaml";

/// A file under `config/`.
fn shipped_path(name: &str) -> PathBuf {
    crate::support::repository_path("config").join(name)
}

fn shipped_text(name: &str) -> String {
    std::fs::read_to_string(shipped_path(name)).unwrap()
}

/// A Corefile without its `kubernetes` block, which would need a cluster.
fn without_kubernetes(corefile: &str) -> String {
    let start = corefile.find("kubernetes ").unwrap();
    let end = start + corefile[start..].find('}').unwrap();
    [&corefile[..start], &corefile[end + 1..]].concat()
}
