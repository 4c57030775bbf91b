//! Sets of client addresses: fixed ones, and the networks that the host is attached to.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use ipnet::IpNet;

use crate::chain::ChangingNetworks;
use crate::plugins::{Mode, Setup};
use crate::support::netlink::Changes;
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
pub(super) struct Networks(Arc<[IpNet]>);

impl Networks {
    pub fn new(networks: Vec<IpNet>) -> Self {
        Self(IpNet::aggregate(&networks).into())
    }

    pub fn list(&self) -> Arc<[IpNet]> {
        self.0.clone()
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
                let current = Arc::new(ArcSwap::from_pointee(read().unwrap_or_default()));
                Self { _following: setup.spawn(keep_current(current.clone())), current }
            }
        })
    }

    pub fn contains(&self, client: IpAddr) -> bool {
        self.current.load().contains(client)
    }
}

impl ChangingNetworks for Attached {
    fn list(&self) -> Arc<[IpNet]> {
        self.current.load().list()
    }
}

/// Addresses alone would miss the pods of a CNI that gives each a route and the host no address.
fn read() -> io::Result<Networks> {
    let own: Vec<_> = if_addrs::get_if_addrs()?.iter().map(|found| found.ip()).collect();
    let routes = routes::of_this_host()?;
    // Cilium routes its pods through an address of the host itself.
    let direct = routes.iter().filter(|route| route.gateway.is_none_or(|ip| own.contains(&ip)));
    let networks = direct.filter(|route| route.is_narrow()).map(|route| route.destination);
    Ok(Networks::new(networks.chain(own.iter().copied().map(IpNet::from)).collect()))
}

async fn keep_current(current: Arc<ArcSwap<Networks>>) {
    // Before the first reading, so that no change is missed.
    let changes = Changes::of_routing();
    loop {
        let started = Instant::now();
        let Ok(Ok(networks)) = tokio::task::spawn_blocking(read).await else {
            tokio::time::sleep(POLL_INTERVAL).await;
            continue;
        };
        current.store(Arc::new(networks));
        tokio::time::sleep(started.elapsed() * PAUSE_FACTOR).await;
        match &changes {
            Ok(changes) => _ = changes.next().await,
            Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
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
