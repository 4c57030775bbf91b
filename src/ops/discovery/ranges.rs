//! A cluster's address ranges, which no single API reports.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::Value;

use super::{Cluster, Fact, Unavailable};
use crate::ops::host::{Setting, yaml};

/// For each family, a documentation address that no cluster uses for Services.
const OUTSIDERS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1)),
];

/// It displays as the range, followed by its source in brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    pub net: IpNet,
    pub source: String,
}

impl Range {
    pub fn new(net: impl Into<IpNet>, source: impl fmt::Display) -> Self {
        Self { net: net.into().trunc(), source: source.to_string() }
    }

    /// The ranges of a host's setting: none if it is only a guess.
    pub(super) fn of_setting(setting: &Setting<Vec<IpNet>>) -> Vec<Self> {
        let nets = setting.known().into_iter().flat_map(|setting| &setting.value);
        nets.map(|&net| Self::new(net, &setting.origin)).collect()
    }

    fn parse_all(lists: impl IntoIterator<Item = String>, source: &str) -> Vec<Self> {
        let parse = |list: String| -> Vec<IpNet> {
            list.split(',').filter_map(|net| net.trim().parse().ok()).collect()
        };
        lists.into_iter().flat_map(parse).map(|net| Self::new(net, source)).collect()
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.net.prefix_len() == self.net.max_prefix_len() {
            write!(f, "{} ({})", self.net.addr(), self.source)
        } else {
            write!(f, "{} ({})", self.net, self.source)
        }
    }
}

/// Two prefixes either nest or lie apart.
pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

impl Cluster {
    /// Never empty. The cluster's first range comes first.
    pub fn service_ranges(&self) -> Fact<&[Range]> {
        let find = || {
            let found = |ranges: Vec<Range>| Some(ranges).filter(|ranges| !ranges.is_empty());
            found(self.service_cidr_objects())
                .or_else(|| found(self.kubeadm_ranges("serviceSubnet")))
                .map_or_else(|| self.ranges_in_refusals(), Ok)
        };
        Ok(self.service_ranges.get_or_init(find).as_ref()?)
    }

    /// The whole pod range where kubeadm records it, and otherwise the slice of each node.
    pub fn pod_ranges(&self) -> Fact<Vec<Range>> {
        let whole = self.kubeadm_ranges("podSubnet");
        if !whole.is_empty() {
            return Ok(whole);
        }
        let slices = self.nodes()?.iter().flat_map(|node| {
            let source = format!("the slice of node {}", node.metadata.name);
            Range::parse_all(node.spec.pod_cidrs.clone(), &source)
        });
        Ok(slices.collect())
    }

    pub fn node_addresses(&self) -> Fact<Vec<Range>> {
        let addresses = self.nodes()?.iter().flat_map(|node| {
            let ips = node.status.addresses.iter().filter_map(|a| a.address.parse::<IpAddr>().ok());
            ips.map(|ip| Range::new(ip, format!("node {}", node.metadata.name)))
        });
        Ok(addresses.collect())
    }

    /// Kubernetes has had these by default since 1.33.
    fn service_cidr_objects(&self) -> Vec<Range> {
        let list = |version: &&str| {
            self.api.list(&format!("/apis/networking.k8s.io/{version}/servicecidrs"), "").ok()
        };
        let mut objects: Vec<Value> = ["v1", "v1beta1"].iter().find_map(list).unwrap_or_default();
        objects.sort_by_key(|object| object["metadata"]["name"] != "kubernetes");
        let ranges = objects.iter().flat_map(|object| {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            Range::parse_all(
                yaml::strings(&object["spec"]["cidrs"]),
                &format!("ServiceCIDR {name}"),
            )
        });
        ranges.collect()
    }

    fn kubeadm_ranges(&self, field: &str) -> Vec<Range> {
        let settings = self.kubeadm_settings().unwrap_or_default();
        Range::parse_all(yaml::strings(&settings["networking"][field]), "ConfigMap kubeadm-config")
    }

    /// Any API server names the range when it turns down a Service outside it, even in a dry run.
    fn ranges_in_refusals(&self) -> Fact<Vec<Range>> {
        let mut refusals = Vec::new();
        for address in OUTSIDERS {
            refusals.extend(self.api.objection_to(address)?.map(|refusal| refusal.message));
        }
        let named = refusals.iter().filter_map(|text| text.split_once("range of valid IPs is "));
        let nets = named.map(|(_, rest)| rest.trim_end_matches(']').to_owned());
        let ranges = Range::parse_all(nets, "reported by the API server");
        if ranges.is_empty() {
            return Err(Unavailable::new(format!(
                "cannot learn the service range of {}, which takes the right to list servicecidrs \
                 or to create services: {}",
                self.api.server(),
                refusals.first().map_or("no range was named", String::as_str),
            )));
        }
        Ok(ranges)
    }
}
