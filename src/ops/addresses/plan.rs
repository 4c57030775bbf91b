//! Pod and service ranges for tenant clusters.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, ensure};
use clap::builder::RangedU64ValueParser;
use ipnet::IpNet;
use serde::Serialize;

use crate::ops::discovery::{Cluster, Fact, listed, overlap};
use crate::ops::host::tenth_address;

const MAX_TENANTS: u64 = 65_536;
/// RFC 1918.
const PRIVATE: [&str; 3] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];

/// Default ranges of common software and clouds. They are suggested last.
const POPULAR: [&str; 11] = [
    "10.0.0.0/15",     // Cloud networks, Cilium's first nodes, MicroK8s's pods
    "10.42.0.0/15",    // k3s and RKE2
    "10.52.0.0/15",    // Harvester
    "10.88.0.0/16",    // Podman
    "10.96.0.0/12",    // kubeadm's Services
    "10.152.183.0/24", // MicroK8s's Services
    "10.233.0.0/16",   // Kubespray
    "10.244.0.0/16",   // Flannel
    "172.17.0.0/16",   // Docker
    "172.31.0.0/16",   // The default AWS network
    "192.168.0.0/16",  // Local networks, Calico
];

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Tenant {
    pub pod_cidr: String,
    pub service_cidr: String,
    pub dns_ip: IpAddr,
}

#[derive(clap::Args)]
pub struct Requirements {
    /// The number of tenants
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_TENANTS))]
    pub count: usize,
    /// The range to divide up, which may be IPv6 [default: the private IPv4 ranges]
    #[arg(long, value_name = "CIDR", value_parser = parse_range)]
    pub within: Option<IpNet>,
    /// The prefix length of each pod range [default: 16, or 56 for IPv6]
    #[arg(long, value_name = "BITS")]
    pub pod_prefix: Option<u8>,
    /// The prefix length of each service range [default: 20, or 112 for IPv6]
    #[arg(long, value_name = "BITS")]
    pub service_prefix: Option<u8>,
}

/// Parses a range or a single address. As in Kubernetes, the bits after the prefix are ignored.
pub fn parse_range(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map(|range| range.trunc()).or(Err("expected a range such as 10.43.0.0/16 or fd00::/56"))
}

/// The ranges that a tenant of this cluster must stay out of.
pub fn ranges_of_parent(parent: &Cluster) -> Fact<Vec<IpNet>> {
    let services = parent.service_ranges()?.iter().map(|range| range.net);
    // Future nodes will get addresses near the present ones, so widen each to a /16 or /56.
    let growing = [parent.pod_ranges()?, parent.node_addresses()?].concat();
    let widened = growing.into_iter().map(|range| {
        let usual = if range.net.addr().is_ipv4() { 16 } else { 56 };
        IpNet::new_assert(range.net.addr(), range.net.prefix_len().min(usual)).trunc()
    });
    Ok(services.chain(widened).collect())
}

pub fn suggest(wanted: &Requirements, avoid: &[IpNet]) -> anyhow::Result<Vec<Tenant>> {
    let pools = wanted.within.map_or_else(|| parse_all(&PRIVATE), |pool| vec![pool.trunc()]);
    let is_ipv6 = wanted.within.is_some_and(|pool| pool.addr().is_ipv6());
    let (usual_pods, usual_services, bits) = if is_ipv6 { (56, 112, 128) } else { (16, 20, 32) };
    let pod_prefix = wanted.pod_prefix.unwrap_or(usual_pods);
    let service_prefix = wanted.service_prefix.unwrap_or(usual_services);
    ensure!(pod_prefix <= bits, "--pod-prefix must be at most {bits}");
    // In a smaller range, Kubernetes sets no address aside for cluster DNS.
    ensure!(service_prefix <= bits - 5, "--service-prefix must be at most {}", bits - 5);

    let mut free = FreeSpace(pools.iter().copied().collect());
    avoid.iter().for_each(|&range| free.remove(range));
    // The first tier lacks the popular ranges, so those are used only when it is full.
    let mut tiers = [free.clone(), free];
    parse_all(&POPULAR).into_iter().for_each(|range| tiers[0].remove(range));
    let mut take = |prefix| {
        let range = tiers.iter().find_map(|tier| tier.first(prefix))?;
        tiers.iter_mut().for_each(|tier| tier.remove(range));
        Some(range)
    };
    let mut next_tenant = || {
        let (pods, services) = (take(pod_prefix)?, take(service_prefix)?);
        let dns_ip = tenth_address(services)?;
        Some(Tenant { pod_cidr: pods.to_string(), service_cidr: services.to_string(), dns_ip })
    };
    let no_room = |fitted| {
        format!(
            "out of address space: {} has room for only {fitted} of {} tenants with a /{pod_prefix} \
             for pods and a /{service_prefix} for Services; avoid less, or ask for smaller ranges \
             with --pod-prefix and --service-prefix",
            listed(&pools),
            wanted.count,
        )
    };
    (0..wanted.count).map(|fitted| next_tenant().with_context(|| no_room(fitted))).collect()
}

fn parse_all(ranges: &[&str]) -> Vec<IpNet> {
    ranges.iter().map(|range| range.parse().expect("the constant is a range")).collect()
}

/// Blocks of addresses, none overlapping another.
#[derive(Clone)]
struct FreeSpace(BTreeSet<IpNet>);

impl FreeSpace {
    /// Halves each block around `range` until none of it is left.
    fn remove(&mut self, range: IpNet) {
        while let Some(&block) = self.0.iter().find(|&&block| overlap(block, range)) {
            self.0.remove(&block);
            if !range.contains(&block) {
                self.0.extend(block.subnets(block.prefix_len() + 1).into_iter().flatten());
            }
        }
    }

    /// The lowest free range of a size.
    fn first(&self, prefix: u8) -> Option<IpNet> {
        self.0.iter().find_map(|block| block.subnets(prefix).ok()?.next())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn range_in_ten() -> impl Strategy<Value = IpNet> {
        (any::<[u8; 3]>(), 9..=32u8)
            .prop_map(|([b, c, d], prefix)| IpNet::new_assert([10, b, c, d].into(), prefix))
    }

    proptest! {
        #[test]
        fn suggestions_overlap_nothing(
            avoid in prop::collection::vec(range_in_ten(), 0..8),
            count in 1..12usize,
        ) {
            let wanted = Requirements { count, within: None, pod_prefix: None, service_prefix: None };
            let tenants = suggest(&wanted, &avoid).unwrap();
            prop_assert_eq!(tenants.len(), count);
            let mut taken = avoid;
            for tenant in tenants {
                for range in parse_all(&[&tenant.pod_cidr, &tenant.service_cidr]) {
                    prop_assert!(!taken.iter().any(|&other| overlap(range, other)), "{range}");
                    taken.push(range);
                }
            }
        }
    }
}
