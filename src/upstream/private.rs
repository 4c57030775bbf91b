//! The names that must never go to a fallback.

use std::collections::HashSet;

use crate::wire::{Name, NameRef};

/// The networks whose reverse zones RFC 6303 lists.
const LOCAL_NETWORKS: [&str; 16] = [
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "192.0.2.0/24",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "255.255.255.255/32",
    // Added to the same registry by RFC 7793.
    "100.64.0.0/10",
    "::/128",
    "::1/128",
    "fd00::/8",
    "fe80::/10",
    "2001:db8::/32",
];

/// A node's resolver sees these names even when no `kubernetes` directive says what the domain is.
const USUAL_CLUSTER_DOMAIN: &str = "cluster.local";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct PrivateZones(HashSet<Name>);

impl PrivateZones {
    /// The standard private zones, and `configured` less the root.
    pub fn new(configured: impl IntoIterator<Item = Name>) -> Self {
        let networks = LOCAL_NETWORKS.iter().filter_map(|network| network.parse().ok());
        let standard = networks.flat_map(Name::reverse_zones).chain(USUAL_CLUSTER_DOMAIN.parse());
        Self(standard.chain(configured).filter(|zone| !zone.as_ref().is_root()).collect())
    }

    pub fn contains(&self, name: NameRef<'_>) -> bool {
        name.ancestors().any(|zone| self.0.contains(zone.wire()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_and_configured_zones_are_private_but_the_root_is_not() {
        let zones = PrivateZones::new([".", "corp.example"].map(|zone| zone.parse().unwrap()));
        let is_private = |name: &str| zones.contains(name.parse::<Name>().unwrap().as_ref());
        for name in ["a.corp.example", "x.svc.cluster.local", "1.0.31.172.in-addr.arpa"] {
            assert!(is_private(name), "{name}");
        }
        for name in ["example", "1.0.32.172.in-addr.arpa", "."] {
            assert!(!is_private(name), "{name}");
        }
        assert!(LOCAL_NETWORKS.iter().all(|network| network.parse::<ipnet::IpNet>().is_ok()));
    }
}
