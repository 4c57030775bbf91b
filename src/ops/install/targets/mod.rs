//! One file for each install target. A new one needs a variant here and a [`ClusterTarget`].

pub(super) mod cluster;
mod k3s;
mod kubeadm;
pub(super) mod microk8s;
mod rke2;
pub(super) mod systemd;

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::ops::host::Distribution;
use cluster::ClusterTarget;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum InstallTarget {
    /// A service for a tenant VM or any other host
    Systemd,
    /// The service, as the upstream of k3s's CoreDNS
    K3s,
    /// The service, as the upstream of RKE2's CoreDNS
    Rke2,
    /// The service, as the upstream of MicroK8s's CoreDNS
    Microk8s,
    /// The service, as the upstream of a kubeadm cluster's CoreDNS
    Kubeadm,
}

impl InstallTarget {
    /// `None` for a target that configures no kubelet.
    pub(super) fn cluster(self) -> Option<ClusterTarget> {
        match self {
            Self::Systemd => None,
            Self::K3s => Some(k3s::TARGET),
            Self::Rke2 => Some(rke2::TARGET),
            Self::Microk8s => Some(microk8s::TARGET),
            Self::Kubeadm => Some(kubeadm::TARGET),
        }
    }

    pub fn for_distribution(distribution: Distribution) -> Option<Self> {
        let mut all = Self::value_variants().iter().copied();
        all.find(|target| target.cluster().is_some_and(|it| it.distribution == distribution))
    }
}

impl fmt::Display for InstallTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
