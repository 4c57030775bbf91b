//! The Kubernetes settings of a host that affect DNS.

use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;

use super::{Distribution, Origin, Setting};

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
    /// The node's name, if an option overrides the host name.
    pub name: Option<String>,
    /// The server that a k3s or RKE2 node joins.
    pub server_url: Option<String>,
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

impl Node {
    /// A server with nothing set, whose values all have the given origin.
    pub(super) fn with_defaults(distribution: Distribution, origin: Origin) -> Self {
        let (pods, services) = distribution.default_cidrs();
        Self {
            distribution,
            role: Role::Server,
            unit: String::new(),
            name: None,
            server_url: None,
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

    /// Sets the service ranges, if given, and with them the DNS addresses that they imply.
    pub(super) fn set_service_cidrs(&mut self, cidrs: Option<Setting<Vec<IpNet>>>) {
        let Some(cidrs) = cidrs else { return };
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
