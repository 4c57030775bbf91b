//! Finding API servers by host name. The system's resolver is often unloop, which may have no
//! answer until it has reached that very server. So its upstreams are asked directly.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;

use super::OverriddenNames;
use crate::dns::lookup::RESOLV_CONFS;
use crate::dns::resolve::{self, Destination, Resolver};
use crate::dns::wire::{Name, NameRef, RecordType};
use crate::upstream::health::HealthState;
use crate::upstream::route::{Member, Role, Route};
use crate::upstream::sources::address::Scheme;
use crate::upstream::sources::resolv_conf::ResolvConf;

/// The routes as of the last refresh.
#[derive(Default)]
pub struct OwnRoutes {
    pub routes: Vec<Arc<Route>>,
    pub overridden: Arc<OverriddenNames>,
    pub listeners: Vec<SocketAddr>,
}

impl Resolver for ArcSwap<OwnRoutes> {
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async move {
            let (servers, search) = tokio::task::spawn_blocking(read_resolv_confs).await?;
            let destination = |name: &Name| self.load().destination(name.as_ref(), &servers);
            let candidates = resolve::candidates(host, &search, destination);
            Ok(resolve::search(&candidates, |_, _| true).await?.addresses)
        })
    }
}

/// The host's own servers and search domains.
fn read_resolv_confs() -> (Vec<SocketAddr>, Vec<String>) {
    let (mut servers, mut search) = (Vec::new(), Vec::new());
    for file in RESOLV_CONFS.iter().flat_map(|path| ResolvConf::read(path.as_ref())) {
        servers.extend(file.nameservers.iter().flat_map(|(server, _)| server.socket_address()));
        search.extend(file.search);
    }
    (servers, search)
}

impl OwnRoutes {
    /// Where a client's query would go, and then `host_servers`, unless the override has the zone.
    fn destination(&self, name: NameRef<'_>, host_servers: &[SocketAddr]) -> Destination {
        if let Some(addresses) = self.overridden.with_host(name, <[_]>::to_vec) {
            return Destination::Fixed(addresses);
        }
        // Skip a zone that has no upstreams yet: they may be waiting for this very lookup.
        let nearest = name.ancestors().find_map(|zone| {
            let routes = self.routes.iter().filter(|route| route.zone.as_ref() == zone);
            routes
                .map(|route| (zone, self.servers(route, name)))
                .find(|(_, found)| !found.is_empty())
        });
        let servers = match nearest {
            Some((zone, servers)) if self.overridden.zone_of(name) == Some(zone) => {
                return Destination::Groups(vec![servers]);
            }
            other => other.map(|(_, servers)| servers).unwrap_or_default(),
        };
        let others = host_servers.iter().filter(|it| !servers.contains(it)).map(|&it| vec![it]);
        Destination::Groups([servers.clone()].into_iter().chain(others).collect())
    }

    /// A route's plain DNS upstreams, in the order in which to ask them.
    fn servers(&self, route: &Route, name: NameRef<'_>) -> Vec<SocketAddr> {
        let state = |member: &Member| member.upstream.health.state();
        let loops = |member: &Member| member.loops.covers(name, RecordType::A);
        let is_unusable = |member: &Member| loops(member) || state(member) == HealthState::Down;
        let mut regular =
            route.members.iter().filter(|it| it.role != Role::Fallback && route.is_active(it));
        let falls_back = regular.all(is_unusable);
        let may_ask = |&(index, member): &(usize, &Member)| {
            route.is_active(member)
                && !loops(member)
                && member.upstream.endpoint.scheme == Scheme::Dns
                && (member.role != Role::Fallback || falls_back && route.may_ask(index, name))
        };
        let mut members: Vec<_> = route.members.iter().enumerate().filter(may_ask).collect();
        members.sort_by_key(|(_, member)| state(member) >= HealthState::Silent);
        let addresses = members.iter().flat_map(|(_, it)| it.upstream.endpoint.socket_address());
        addresses.filter(|address| !self.listeners.contains(address)).collect()
    }
}
