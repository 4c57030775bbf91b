//! The Kubernetes distributions. Each has a file that reads its settings; k3s and RKE2 share one.

mod kubeadm;
mod microk8s;
mod rancher;

use std::fmt;

use ipnet::IpNet;

pub use self::microk8s::{KUBELITE_ARGS, kubelite_line};
use super::unit::Unit;
use super::{Node, Root};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    K3s,
    Rke2,
    MicroK8s,
    /// Also any other kubelet that runs as `kubelet.service`.
    Kubeadm,
}

impl Distribution {
    pub const ALL: [Self; 4] = [Self::K3s, Self::Rke2, Self::MicroK8s, Self::Kubeadm];

    /// The distribution on a host. One that has a service wins over one that only has files.
    pub fn detect(root: &Root) -> Option<Self> {
        let has_units = |prefix| Unit::names(root, prefix).is_ok_and(|names| !names.is_empty());
        let has_service = |distribution: &Self| match distribution {
            Self::MicroK8s => root.exists(microk8s::KUBELET_ARGS),
            Self::Kubeadm => Unit::is_enabled(root, "kubelet"),
            Self::K3s | Self::Rke2 => has_units(distribution.id()),
        };
        let has_files = |distribution: &Self| match distribution {
            Self::MicroK8s => root.exists(microk8s::DATA_DIR),
            Self::Kubeadm => {
                root.exists(kubeadm::KUBELET_CONFIG)
                    || root.exists(kubeadm::FLAGS_FILE)
                    || has_units("kubelet")
            }
            Self::K3s | Self::Rke2 => ["/etc/rancher", "/var/lib/rancher"]
                .iter()
                .any(|dir| root.exists(format!("{dir}/{}", distribution.id()))),
        };
        Self::ALL.into_iter().find(has_service).or_else(|| Self::ALL.into_iter().find(has_files))
    }

    /// Its name in paths and commands.
    pub fn id(self) -> &'static str {
        match self {
            Self::K3s => "k3s",
            Self::Rke2 => "rke2",
            Self::MicroK8s => "microk8s",
            Self::Kubeadm => "kubeadm",
        }
    }

    /// Whether it gives pods 8.8.8.8 when it rejects the host's resolv.conf files.
    pub fn has_public_fallback(self) -> bool {
        match self {
            Self::K3s | Self::Rke2 => true,
            Self::MicroK8s | Self::Kubeadm => false,
        }
    }

    /// Where a server keeps the administrator's kubeconfig.
    pub fn kubeconfig(self) -> &'static str {
        match self {
            Self::K3s => "/etc/rancher/k3s/k3s.yaml",
            Self::Rke2 => "/etc/rancher/rke2/rke2.yaml",
            Self::MicroK8s => "/var/snap/microk8s/current/credentials/client.config",
            Self::Kubeadm => "/etc/kubernetes/admin.conf",
        }
    }

    /// Its usual pod and service ranges. kubeadm has no usual pod range.
    pub fn default_cidrs(self) -> (Option<IpNet>, IpNet) {
        let net = |address: [u8; 4], length| IpNet::new_assert(address.into(), length);
        match self {
            Self::K3s | Self::Rke2 => (Some(net([10, 42, 0, 0], 16)), net([10, 43, 0, 0], 16)),
            Self::MicroK8s => (Some(net([10, 1, 0, 0], 16)), net([10, 152, 183, 0], 24)),
            Self::Kubeadm => (None, net([10, 96, 0, 0], 12)),
        }
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rke2 => "RKE2",
            Self::MicroK8s => "MicroK8s",
            Self::K3s | Self::Kubeadm => self.id(),
        })
    }
}

impl Node {
    /// Reads a distribution's settings. Where it is not installed yet, they are its defaults.
    pub fn read(root: &Root, distribution: Distribution) -> anyhow::Result<Self> {
        match distribution {
            Distribution::K3s => rancher::read(root, distribution, "k3s"),
            Distribution::Rke2 => rancher::read(root, distribution, "rke2-server"),
            Distribution::MicroK8s => microk8s::read(root),
            Distribution::Kubeadm => kubeadm::read(root),
        }
    }
}
