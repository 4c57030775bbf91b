//! Sets of client addresses: fixed ones, and the networks that the host is attached to.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use ipnet::IpNet;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};
use tokio::io::unix::AsyncFd;

use crate::plugins::{Mode, Setup};
use crate::support::routes;
use crate::support::task::Task;

/// Loopback, RFC 1918, shared (RFC 6598), link-local, and their IPv6 counterparts.
const PRIVATE: &str = "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 \
    169.254.0.0/16 ::1/128 fc00::/7 fe80::/10";
/// How often the routes are read where a sandbox forbids netlink.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A large table that keeps changing is read at most one part in this many of the time.
const PAUSE_FACTOR: u32 = 20;

pub fn private_networks() -> impl Iterator<Item = IpNet> {
    PRIVATE.split(' ').flat_map(str::parse)
}

/// Sorted, and without overlaps.
#[derive(Default)]
pub(super) struct Networks(Vec<IpNet>);

impl Networks {
    pub fn new(networks: Vec<IpNet>) -> Self {
        Self(IpNet::aggregate(&networks))
    }

    pub fn contains(&self, client: IpAddr) -> bool {
        let candidate = self.0.partition_point(|network| network.broadcast() < client);
        self.0.get(candidate).is_some_and(|network| network.contains(&client))
    }
}

/// The host's own addresses, and whatever it reaches without a router.
#[derive(Default)]
pub(super) struct Attached {
    current: Arc<ArcSwap<Networks>>,
    _following: Task,
}

impl Attached {
    pub fn follow(setup: &mut Setup<'_>) -> Arc<Self> {
        setup.shared("attached networks", |setup| match setup.mode {
            Mode::Check => Self::default(),
            Mode::Serve => {
                // Subscribe first, so that no change is missed.
                let changes = subscribe();
                let current = Arc::new(ArcSwap::from_pointee(read().unwrap_or_default()));
                Self { _following: setup.spawn(keep_current(current.clone(), changes)), current }
            }
        })
    }

    pub fn contains(&self, client: IpAddr) -> bool {
        self.current.load().contains(client)
    }
}

/// Addresses alone would miss the pods of a CNI that gives each a route and the host no address.
fn read() -> io::Result<Networks> {
    let own: Vec<_> = if_addrs::get_if_addrs()?.iter().map(|found| found.ip()).collect();
    let routes = routes::list(|file| match std::fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(|bytes| Some(String::from_utf8_lossy(&bytes).into_owned())),
    })?;
    // Cilium routes its pods through an address of the host itself.
    let direct = routes.iter().filter(|route| route.gateway.is_none_or(|ip| own.contains(&ip)));
    let networks = direct.filter(|route| route.is_narrow()).map(|route| route.destination);
    Ok(Networks::new(networks.chain(own.iter().copied().map(IpNet::from)).collect()))
}

async fn keep_current(current: Arc<ArcSwap<Networks>>, changes: io::Result<OwnedFd>) {
    let changes = changes.and_then(crate::sys::watch_readable);
    loop {
        let started = Instant::now();
        let Ok(Ok(networks)) = tokio::task::spawn_blocking(read).await else {
            tokio::time::sleep(POLL_INTERVAL).await;
            continue;
        };
        current.store(Arc::new(networks));
        tokio::time::sleep(started.elapsed() * PAUSE_FACTOR).await;
        match &changes {
            Ok(socket) => next_change(socket).await,
            Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

/// Waits for announcements, and discards them. An overflow counts as one.
async fn next_change(socket: &AsyncFd<OwnedFd>) {
    let Ok(mut ready) = socket.readable().await else { return std::future::pending().await };
    let receive = || rustix::net::recv(socket, &mut [0; 1], RecvFlags::DONTWAIT);
    while matches!(receive(), Ok(_) | Err(rustix::io::Errno::NOBUFS)) {}
    ready.clear_ready();
}

/// A socket on which the kernel announces changes to links, addresses and routes.
fn subscribe() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    let groups = libc::RTMGRP_LINK
        | libc::RTMGRP_IPV4_IFADDR
        | libc::RTMGRP_IPV4_ROUTE
        | libc::RTMGRP_IPV6_IFADDR
        | libc::RTMGRP_IPV6_ROUTE;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, groups.cast_unsigned()))?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_found_among_overlapping_networks_of_both_families() {
        let networks = ["2001:db8::/32", "10.1.2.3/16", "10.0.0.0/8", "192.0.2.7/32"];
        let networks = Networks::new(networks.map(|text| text.parse().unwrap()).to_vec());
        let matches = |client: &str| networks.contains(client.parse().unwrap());
        for inside in ["10.0.0.0", "10.255.255.255", "192.0.2.7", "2001:db8::1"] {
            assert!(matches(inside), "{inside}");
        }
        for outside in ["9.255.255.255", "11.0.0.0", "192.0.2.8", "::1", "2001:db9::"] {
            assert!(!matches(outside), "{outside}");
        }
    }
}
