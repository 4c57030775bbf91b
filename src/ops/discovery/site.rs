//! A host together with its cluster. Where they disagree, the running cluster wins.

use std::net::IpAddr;
use std::path::Path;

use super::objects::Service;
use super::{Cluster, Fact, Kubeconfig, Range, Unavailable};
use crate::ops::host::{Distribution, Node, Root, Setting, tenth_address, yaml};

pub struct Site {
    pub root: Root,
    /// The Kubernetes distribution on the host, if there is one.
    pub distribution: Option<Distribution>,
    node: Fact<Node>,
    cluster: Fact<Cluster>,
}

impl Site {
    pub fn survey(root: Root, kubeconfig: Option<&Path>) -> Self {
        let distribution = Distribution::detect(&root);
        let node = match distribution {
            Some(distribution) => Node::read(&root, distribution).map_err(Unavailable::from),
            None => Err(Unavailable::new("this host has no k3s, RKE2, MicroK8s or kubeadm")),
        };
        let cluster = Kubeconfig::find(kubeconfig, &root).and_then(Cluster::connect);
        Self { root, distribution, node, cluster }
    }

    pub fn node(&self) -> Fact<&Node> {
        Ok(self.node.as_ref()?)
    }

    pub fn cluster(&self) -> Fact<&Cluster> {
        Ok(self.cluster.as_ref()?)
    }

    /// Never empty.
    pub fn service_ranges(&self) -> Fact<Vec<Range>> {
        let live = self.cluster().and_then(Cluster::service_ranges);
        live.map(<[Range]>::to_vec).or_else(|reason| {
            let configured = match self.node() {
                Ok(node) => Range::of_setting(&node.service_cidrs),
                // A configuration that cannot be read is the more useful reason to report.
                Err(broken) if self.distribution.is_some() => return Err(broken),
                Err(_) => Vec::new(),
            };
            if configured.is_empty() { Err(reason) } else { Ok(configured) }
        })
    }

    /// The host's setting covers nodes yet to come, so the cluster only adds what lies outside it.
    pub fn pod_ranges(&self) -> Fact<Vec<Range>> {
        let configured = self.node().map_or(Vec::new(), |node| Range::of_setting(&node.pod_cidrs));
        let mut live = match self.cluster().and_then(Cluster::pod_ranges) {
            Err(reason) if configured.is_empty() => return Err(reason),
            live => live.unwrap_or_default(),
        };
        live.retain(|slice| !configured.iter().any(|whole| whole.net.contains(&slice.net)));
        Ok([configured, live].concat())
    }

    /// The nameservers that the kubelet gives to pods, as ranges of one address. Never empty.
    pub fn kubelet_dns(&self) -> Fact<Vec<Range>> {
        let own = self.node().and_then(|node| {
            let unset =
                || Unavailable::new("this node's files do not give the kubelet's cluster-dns");
            let Setting { value, origin } = node.cluster_dns.known().ok_or_else(unset)?;
            Ok(value.iter().map(|&address| Range::new(address, origin)).collect())
        });
        own.or_else(|reason| {
            let texts = yaml::strings(&self.shared_kubelet_settings()["clusterDNS"]);
            let addresses = texts.iter().filter_map(|text| text.parse::<IpAddr>().ok());
            let shared: Vec<_> =
                addresses.map(|address| Range::new(address, "ConfigMap kubelet-config")).collect();
            if shared.is_empty() { Err(reason) } else { Ok(shared) }
        })
    }

    pub fn cluster_domain(&self) -> String {
        let own = self.node().ok().and_then(|node| node.cluster_domain.known());
        let shared = || yaml::strings(&self.shared_kubelet_settings()["clusterDomain"]).pop();
        let domain = own.map(|domain| domain.value.clone()).or_else(shared);
        domain.map_or("cluster.local".into(), |domain| domain.trim_matches('.').to_lowercase())
    }

    /// The addresses that the DNS Service must have.
    ///
    /// They are the kubelet's, unless it points at a node-local cache or is not known.
    pub fn dns_addresses(&self) -> Fact<Vec<IpAddr>> {
        let ranges = self.service_ranges();
        let kubelet = self.kubelet_dns().unwrap_or_default();
        let requested = self.node().ok().and_then(|node| node.dns_service_ips.as_ref());
        let existing = self.cluster().and_then(Cluster::named_dns_service).ok().flatten();
        let candidates = [
            kubelet.iter().map(|dns| dns.net.addr()).collect(),
            requested.map_or(Vec::new(), |setting| setting.value.clone()),
            existing.map_or(Vec::new(), Service::addresses),
            Vec::from_iter(ranges.iter().flatten().next().and_then(|r| tenth_address(r.net))),
        ];
        let is_service_address = |address: &IpAddr| match &ranges {
            Ok(ranges) => ranges.iter().any(|range| range.net.contains(address)),
            Err(_) => true,
        };
        for mut addresses in candidates {
            addresses.retain(is_service_address);
            if !addresses.is_empty() {
                return Ok(addresses);
            }
        }
        ranges.and(Err(Unavailable::new("nothing names the cluster's DNS address")))
    }

    /// The KubeletConfiguration that kubeadm gives to every node, or null.
    fn shared_kubelet_settings(&self) -> serde_json::Value {
        self.cluster().and_then(Cluster::kubelet_settings).unwrap_or_default()
    }
}
