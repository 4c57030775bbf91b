//! The kernel's routing tables, as /proc lists them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

const IPV4_TABLE: &str = "/proc/net/route";
const IPV6_TABLE: &str = "/proc/net/ipv6_route";

pub struct Route {
    pub interface: String,
    pub destination: IpNet,
    pub gateway: Option<IpAddr>,
}

impl Route {
    pub fn is_default(&self) -> bool {
        self.destination.prefix_len() == 0
    }

    /// Whether it leads to one network. A VPN overrides the default route with a few wide ones.
    pub fn is_narrow(&self) -> bool {
        self.destination.prefix_len() >= 8 && !self.destination.addr().is_multicast()
    }
}

/// The routes that lead out of an interface. `read` gives a file's text, if the file exists.
pub fn list<E>(read: impl Fn(&str) -> Result<Option<String>, E>) -> Result<Vec<Route>, E> {
    let table = |file, row: fn(&[&str]) -> Option<Route>| {
        let text = read(file)?.unwrap_or_default();
        let rows = text.lines().filter_map(|line| row(&Vec::from_iter(line.split_whitespace())));
        Ok(Vec::from_iter(rows))
    };
    let mut routes = table(IPV4_TABLE, ipv4_route)?;
    routes.extend(table(IPV6_TABLE, ipv6_route)?);
    // These are the host's own addresses, and routes that discard packets.
    routes.retain(|route| !matches!(route.interface.as_str(), "lo" | "*"));
    Ok(routes)
}

pub fn of_this_host() -> io::Result<Vec<Route>> {
    list(|file| match std::fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(|bytes| Some(String::from_utf8_lossy(&bytes).into_owned())),
    })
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
        gateway: Some(address(gateway)?).filter(|ip| !ip.is_unspecified()),
    })
}

fn ipv6_route(fields: &[&str]) -> Option<Route> {
    let [destination, prefix, _, _, gateway, .., interface] = fields else { return None };
    let address = |hex| Some(IpAddr::V6(Ipv6Addr::from(u128::from_str_radix(hex, 16).ok()?)));
    Some(Route {
        interface: (*interface).to_owned(),
        destination: IpNet::new(address(destination)?, u8::from_str_radix(prefix, 16).ok()?)
            .ok()?,
        gateway: Some(address(gateway)?).filter(|ip| !ip.is_unspecified()),
    })
}
