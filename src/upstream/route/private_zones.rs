//! The names that must not go to a fallback.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::dns::wire::{Name, NameRef};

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

/// Special-use names, and the undelegated ones that private networks use (RFC 6762 appendix G).
const SPECIAL_ZONES: &str = "alt corp home home.arpa internal intranet invalid lan local \
    localdomain localhost onion private resolver.arpa service.arpa test";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct PrivateZones {
    /// Never sent to a fallback.
    private: HashSet<Name>,
    /// Sent only to a fallback with a private address, which may be the parent cluster's DNS.
    local: HashSet<Name>,
}

impl PrivateZones {
    /// The standard zones, plus the given zones and search domains. The root is ignored.
    pub fn new(
        configured: impl IntoIterator<Item = Name>,
        search_domains: impl IntoIterator<Item = Name>,
    ) -> Self {
        let networks = LOCAL_NETWORKS.iter().filter_map(|network| network.parse().ok());
        let standard = networks.flat_map(Name::reverse_zones).chain(USUAL_CLUSTER_DOMAIN.parse());
        let special = SPECIAL_ZONES.split(' ').flat_map(str::parse);
        let is_narrow = |zone: &Name| !zone.as_ref().is_root();
        Self {
            private: standard.chain(configured).filter(is_narrow).collect(),
            local: special.chain(search_domains).filter(is_narrow).collect(),
        }
    }

    /// Whether a fallback at this address may be asked for `name`.
    pub fn allows(&self, name: NameRef<'_>, fallback: IpAddr) -> bool {
        let is_in =
            |zones: &HashSet<Name>| name.ancestors().any(|zone| zones.contains(zone.wire()));
        let is_local = || name.labels().count() == 1 || is_in(&self.local);
        !is_in(&self.private) && (is_private_address(fallback) || !is_local())
    }
}

fn is_private_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            // 100.64.0.0/10 (RFC 6598).
            let is_shared = matches!(v4.octets(), [100, 64..128, ..]);
            v4.is_private()
                || v4.is_loopback()
                || v4.is_link_local()
                || v4.is_unspecified()
                || is_shared
        }
        IpAddr::V6(v6) => {
            v6.is_unique_local()
                || v6.is_loopback()
                || v6.is_unicast_link_local()
                || v6.is_unspecified()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a private fallback and a public one get the name.
    fn allowed(name: &str) -> [bool; 2] {
        let names = |texts: [&str; 2]| texts.map(|zone| zone.parse().unwrap());
        let zones = PrivateZones::new(names([".", "corp.example"]), names([".", "site.example"]));
        let name: Name = name.parse().unwrap();
        ["100.64.0.1", "203.0.113.1"].map(|at| zones.allows(name.as_ref(), at.parse().unwrap()))
    }

    #[test]
    fn private_zones_go_to_no_fallback() {
        for name in ["a.corp.example", "x.svc.cluster.local", "1.0.31.172.in-addr.arpa"] {
            assert_eq!(allowed(name), [false, false], "{name}");
        }
        assert!(LOCAL_NETWORKS.iter().all(|network| network.parse::<ipnet::IpNet>().is_ok()));
    }

    #[test]
    fn local_names_go_only_to_a_private_fallback() {
        for name in ["printer", "a.site.example", "db.internal", "nas.home.arpa", "a.localdomain"] {
            assert_eq!(allowed(name), [true, false], "{name}");
        }
    }

    #[test]
    fn other_names_and_the_root_go_to_any() {
        for name in ["www.example", "1.0.32.172.in-addr.arpa", "."] {
            assert_eq!(allowed(name), [true, true], "{name}");
        }
    }
}
