//! The Kubernetes settings of a host that bear on DNS.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;

use super::unit::Unit;
use super::{Origin, Root, Setting, kubeadm, microk8s, rancher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    K3s,
    Rke2,
    MicroK8s,
    /// Also any other kubelet that runs as `kubelet.service`.
    Kubeadm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    Agent,
}

/// What a node would run with if it started now.
#[derive(Clone, Debug)]
pub struct Node {
    pub distribution: Distribution,
    pub role: Role,
    /// The service that runs the kubelet, without `.service`.
    pub unit: String,
    /// The node's name, if it is set to anything but the host's.
    pub name: Option<String>,
    /// The file where settings belong. k3s and RKE2 also read the folder `FILE.d`.
    pub config_file: PathBuf,
    pub data_dir: PathBuf,
    /// Every place that names the kubelet's resolv.conf. The last one wins.
    pub resolv_confs: Vec<Setting<PathBuf>>,
    /// The resolv.conf that k3s or RKE2 gave the kubelet when it last started, where that is known.
    pub started_with: Option<Setting<PathBuf>>,
    /// The nameservers that the kubelet gives to pods. Never empty.
    pub cluster_dns: Setting<Vec<IpAddr>>,
    /// The addresses that k3s or RKE2 asks for when it creates the DNS Service.
    pub dns_service_ips: Option<Setting<Vec<IpAddr>>>,
    pub cluster_domain: Setting<String>,
    /// Never empty.
    pub service_cidrs: Setting<Vec<IpNet>>,
    pub pod_cidrs: Setting<Vec<IpNet>>,
    /// The node's own addresses, if they are not left for the kubelet to pick.
    pub addresses: Option<Setting<Vec<IpAddr>>>,
    /// The packaged components that k3s or RKE2 is told not to deploy.
    pub disabled: Vec<String>,
}

impl Distribution {
    pub const ALL: [Self; 4] = [Self::K3s, Self::Rke2, Self::MicroK8s, Self::Kubeadm];

    /// The distribution on a host. One with a service beats the leftovers of another.
    pub fn detect(root: &Root) -> Option<Self> {
        let has_unit = |distribution: &Self| match distribution {
            Self::MicroK8s => root.exists(microk8s::KUBELET_ARGS),
            Self::Kubeadm => Unit::is_enabled(root, "kubelet"),
            _ => Unit::names(root, distribution.id()).is_ok_and(|names| !names.is_empty()),
        };
        let has_files = |distribution: &Self| match distribution {
            Self::MicroK8s => root.exists(microk8s::DATA_DIR),
            Self::Kubeadm => {
                root.exists(kubeadm::KUBELET_CONFIG)
                    || root.exists(kubeadm::FLAGS_FILE)
                    || Unit::names(root, "kubelet").is_ok_and(|names| !names.is_empty())
            }
            _ => ["/etc/rancher", "/var/lib/rancher"]
                .iter()
                .any(|dir| root.exists(format!("{dir}/{}", distribution.id()))),
        };
        Self::ALL.into_iter().find(has_unit).or_else(|| Self::ALL.into_iter().find(has_files))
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

    /// Whether it is k3s or RKE2, which share their configuration code.
    pub fn is_rancher(self) -> bool {
        matches!(self, Self::K3s | Self::Rke2)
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
            Distribution::K3s | Distribution::Rke2 => rancher::read(root, distribution),
            Distribution::MicroK8s => microk8s::read(root),
            Distribution::Kubeadm => kubeadm::read(root),
        }
    }

    /// A server with nothing set, whose values all have the given origin.
    pub(super) fn with_defaults(distribution: Distribution, origin: Origin) -> Self {
        let (pods, services) = distribution.default_cidrs();
        Self {
            distribution,
            role: Role::Server,
            unit: String::new(),
            name: None,
            config_file: PathBuf::new(),
            data_dir: PathBuf::new(),
            resolv_confs: Vec::new(),
            started_with: None,
            cluster_dns: Setting::new(Vec::from_iter(tenth_address(services)), origin.clone()),
            dns_service_ips: None,
            cluster_domain: Setting::new("cluster.local".to_owned(), origin.clone()),
            service_cidrs: Setting::new(vec![services], origin.clone()),
            pod_cidrs: Setting::new(Vec::from_iter(pods), origin),
            addresses: None,
            disabled: Vec::new(),
        }
    }

    /// Sets the service ranges, and with them the DNS addresses that they imply.
    pub(super) fn set_service_cidrs(&mut self, cidrs: Setting<Vec<IpNet>>) {
        let implied: Vec<_> = cidrs.value.iter().copied().filter_map(tenth_address).collect();
        if !implied.is_empty() {
            self.cluster_dns.value = implied;
        }
        self.service_cidrs = cidrs;
    }

    /// False if k3s or RKE2 is told to leave its packaged CoreDNS out.
    pub fn deploys_coredns(&self) -> bool {
        !self.disabled.iter().any(|name| name == "coredns" || name == "rke2-coredns")
    }

    /// The resolv.conf that the kubelet is told to use, if it is told.
    pub fn resolv_conf(&self) -> Option<&Setting<PathBuf>> {
        self.resolv_confs.last()
    }
}

/// The address that every distribution gives to cluster DNS, if the range is large enough.
pub fn tenth_address(range: IpNet) -> Option<IpAddr> {
    let address = match range.network() {
        IpAddr::V4(first) => IpAddr::V4(first.to_bits().checked_add(10)?.into()),
        IpAddr::V6(first) => IpAddr::V6(first.to_bits().checked_add(10)?.into()),
    };
    range.contains(&address).then_some(address)
}
