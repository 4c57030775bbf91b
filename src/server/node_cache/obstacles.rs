//! Clusters in which an exemption from connection tracking would not bring a Service's queries here.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::support::netlink::route::{Address, Link};

/// kube-proxy in IPVS mode puts every Service's address on this link.
const IPVS_LINK: &str = "kube-ipvs0";
const CILIUM_LINK: &str = "cilium_host";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// It takes packets on their way to the socket, whether or not they are tracked.
    Ipvs,
    /// It translates a Service's address before netfilter sees the packet.
    Cilium,
}

impl Obstacle {
    pub fn find(ip: IpAddr, is_service: bool, links: &[Link], held: &[Address]) -> Option<Self> {
        let named = |name| links.iter().find(|link| link.name == name);
        if named(IPVS_LINK).is_some_and(|link| held.contains(&Address { link: link.index, ip })) {
            return Some(Self::Ipvs);
        }
        (is_service && named(CILIUM_LINK).is_some()).then_some(Self::Cilium)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ipvs => "kube-proxy is in IPVS mode",
            Self::Cilium => "Cilium translates Services' addresses before the node sees them",
        })
    }
}

/// Whether a local address is taken to be a Service's, and not one that only the node has.
///
/// IPv4 has 169.254.0.0/16 for the latter. IPv6 has no usable equivalent, so there it is one that
/// lies far from a Service that is `known`.
pub fn is_service(ip: IpAddr, known: Option<IpAddr>) -> bool {
    match (ip, known) {
        (IpAddr::V4(ip), _) => !ip.is_link_local() && !ip.is_loopback(),
        (IpAddr::V6(_), Some(known @ IpAddr::V6(_))) => {
            IpNet::new(known, 64).is_ok_and(|range| range.contains(&ip))
        }
        (IpAddr::V6(ip), _) => !ip.is_loopback(),
    }
}
