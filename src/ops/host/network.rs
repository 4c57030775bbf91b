//! The networks that a host is attached to, and helpers for its addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Root;
use crate::support::routes::{self, Route};
use crate::upstream::sources::address::{Endpoint, Scheme};

/// The networks that lie directly on an interface with a default route, and that interface's name.
/// Other interfaces are left out, because they may be the cluster's own bridges and tunnels.
pub fn uplink_networks(root: &Root) -> anyhow::Result<Vec<(IpNet, String)>> {
    let routes = routes::list(|file| root.read_text(file))?;
    let is_uplink =
        |interface: &str| routes.iter().any(|it| it.is_default() && it.interface == interface);
    let on_link = routes.iter().filter(|route| route.is_narrow() && route.gateway.is_none());
    let networks = on_link.filter(|route| is_uplink(&route.interface));
    Ok(networks.map(|route| (route.destination, route.interface.clone())).collect())
}

/// None if the tables cannot be read.
pub fn default_routes(root: &Root) -> Vec<Route> {
    let routes = routes::list(|file| root.read_text(file)).unwrap_or_default();
    routes.into_iter().filter(Route::is_default).collect()
}

/// Whether the host has a default route for IPv6, and none for IPv4.
pub(super) fn has_only_ipv6(root: &Root) -> bool {
    let routes = default_routes(root);
    !routes.is_empty() && routes.iter().all(|route| route.destination.addr().is_ipv6())
}

pub fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    }
}

/// A server's address, as a bare IP address if it is plain DNS on port 53.
pub fn short_address(server: &Endpoint) -> String {
    match server {
        Endpoint { scheme: Scheme::Dns, ip, port: 53, interface: None, .. } => ip.to_string(),
        other => other.to_string(),
    }
}
