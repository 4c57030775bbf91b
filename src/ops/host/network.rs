//! The networks that a host is attached to, and helpers for its addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::Root;
use crate::upstream::sources::address::{Endpoint, Scheme};

struct Route {
    interface: String,
    destination: IpNet,
    has_gateway: bool,
}

/// The networks that lie directly on an interface with a default route, and that interface's name.
/// Other interfaces are left out, because they may be the cluster's own bridges and tunnels.
pub fn uplink_networks(root: &Root) -> anyhow::Result<Vec<(IpNet, String)>> {
    let mut routes = table(root, "/proc/net/route", ipv4_route)?;
    routes.extend(table(root, "/proc/net/ipv6_route", ipv6_route)?);
    let is_uplink = |interface: &str| {
        let mut defaults = routes.iter().filter(|route| route.destination.prefix_len() == 0);
        interface != "lo" && defaults.any(|route| route.interface == interface)
    };
    let on_link = routes.iter().filter(|Route { destination, has_gateway, .. }| {
        // Skip wider routes: a VPN overrides the default route with two /1 routes.
        destination.prefix_len() >= 8 && !destination.addr().is_multicast() && !has_gateway
    });
    let networks = on_link.filter(|route| is_uplink(&route.interface));
    Ok(networks.map(|route| (route.destination, route.interface.clone())).collect())
}

fn table(root: &Root, file: &str, row: fn(&[&str]) -> Option<Route>) -> anyhow::Result<Vec<Route>> {
    let text = root.read_text(file)?.unwrap_or_default();
    Ok(text.lines().filter_map(|line| row(&Vec::from_iter(line.split_whitespace()))).collect())
}

fn ipv4_route(fields: &[&str]) -> Option<Route> {
    let [interface, destination, gateway, _, _, _, _, mask, ..] = fields else { return None };
    let address = |hex| {
        let number = u32::from_str_radix(hex, 16).ok()?;
        Some(IpAddr::V4(Ipv4Addr::from(number.to_ne_bytes())))
    };
    Some(Route {
        interface: (*interface).to_owned(),
        destination: IpNet::with_netmask(address(destination)?, address(mask)?).ok()?,
        has_gateway: !address(gateway)?.is_unspecified(),
    })
}

fn ipv6_route(fields: &[&str]) -> Option<Route> {
    let [destination, prefix, _, _, gateway, .., interface] = fields else { return None };
    let address = |hex| Some(IpAddr::V6(Ipv6Addr::from(u128::from_str_radix(hex, 16).ok()?)));
    Some(Route {
        interface: (*interface).to_owned(),
        destination: IpNet::new(address(destination)?, u8::from_str_radix(prefix, 16).ok()?)
            .ok()?,
        has_gateway: !address(gateway)?.is_unspecified(),
    })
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
