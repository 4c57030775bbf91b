//! RKE2, which reads the same kind of drop-in as k3s.

use super::ClusterTarget;
use crate::ops::host::Distribution;

pub(super) const TARGET: ClusterTarget = ClusterTarget {
    distribution: Distribution::Rke2,
    name: "rke2",
    kubectl: "kubectl",
    units: &["rke2-server", "rke2-agent"],
    overwrites_resolv_conf_setting: false,
    configure_kubelet: super::k3s::configure_kubelet,
};
