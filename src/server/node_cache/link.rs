//! The link that holds the local addresses.

use std::io;
use std::net::IpAddr;

use super::claims;
use crate::support::log;
use crate::support::netlink::route::{Address, Link, RouteSocket};

/// Makes the link unless it is among `links`, and returns its index.
pub fn ensure(socket: &RouteSocket, name: &str, links: &[Link]) -> io::Result<u32> {
    let link = match links.iter().find(|link| link.name == name) {
        Some(link) => link.clone(),
        None => add(socket, name)?,
    };
    // IPv6 has no local route to an address whose link is down.
    if !link.is_up {
        socket.set_up(link.index)?;
    }
    Ok(link.index)
}

fn add(socket: &RouteSocket, name: &str) -> io::Result<Link> {
    let added = match socket.add_link(name, "dummy") {
        // Some kernels lack dummy links. A bridge without ports does the same.
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            socket.add_link(name, "bridge")
        }
        other => other,
    };
    match added {
        Ok(()) => log::info!("node cache: added the link {name}"),
        // Another unloop was quicker.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    let found = socket.links()?.into_iter().find(|link| link.name == name);
    found.ok_or_else(|| io::Error::other("it was removed at once"))
}

/// Removes the addresses that no other unloop claims, and then the link if nothing else uses it.
pub fn remove(socket: &RouteSocket, name: &str, ours: &[IpAddr]) -> io::Result<()> {
    let links = socket.links()?;
    let Some(link) = links.iter().find(|link| link.name == name) else { return Ok(()) };
    let mut held: Vec<Address> = socket.addresses()?;
    held.retain(|it| {
        it.link == link.index && !matches!(it.ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
    });
    let (unused, used): (Vec<_>, Vec<_>) =
        held.into_iter().partition(|it| ours.contains(&it.ip) && !claims::is_claimed(it.ip));
    let has_ports = links.iter().any(|other| other.master == Some(link.index));
    if used.is_empty() && !has_ports && ["dummy", "bridge"].contains(&link.kind.as_str()) {
        return socket.delete_link(link.index);
    }
    unused.into_iter().try_for_each(|address| socket.delete_address(address))
}
