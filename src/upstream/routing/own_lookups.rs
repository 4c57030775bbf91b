//! Where unloop's own lookups go: the way that a client's query would, but not through unloop.

use std::net::SocketAddr;
use std::sync::Arc;

use super::OverriddenNames;
use crate::dns::lookup::Destination;
use crate::dns::wire::{NameRef, RecordType};
use crate::upstream::health::HealthState;
use crate::upstream::route::{Member, Role, Route};
use crate::upstream::sources::address::Scheme;

pub struct OwnRoutes {
    pub routes: Vec<Arc<Route>>,
    pub overridden: Arc<OverriddenNames>,
    pub listeners: Vec<SocketAddr>,
}

impl OwnRoutes {
    pub fn destination(&self, name: NameRef<'_>) -> Destination {
        if let Some(addresses) = self.overridden.with_host(name, <[_]>::to_vec) {
            return Destination::Fixed(addresses);
        }
        // A zone whose upstreams are still to be found, perhaps by this very lookup, is passed over.
        let nearest = name.ancestors().find_map(|zone| {
            let routes = self.routes.iter().filter(|route| route.zone.as_ref() == zone);
            routes
                .map(|route| (zone, self.servers(route, name)))
                .find(|(_, found)| !found.is_empty())
        });
        match nearest {
            Some((zone, servers)) if self.overridden.zone_of(name) == Some(zone) => {
                Destination::Only(servers)
            }
            other => Destination::First(other.map(|(_, servers)| servers).unwrap_or_default()),
        }
    }

    /// A route's plain DNS upstreams, in the order in which to ask them.
    fn servers(&self, route: &Route, name: NameRef<'_>) -> Vec<SocketAddr> {
        let state = |member: &Member| member.upstream.health.state();
        let loops = |member: &Member| member.loops.covers(name, RecordType::A);
        let is_lost = |member: &Member| loops(member) || state(member) == HealthState::Down;
        let mut regular =
            route.members.iter().filter(|it| it.role != Role::Fallback && route.is_active(it));
        let falls_back = regular.all(is_lost);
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
