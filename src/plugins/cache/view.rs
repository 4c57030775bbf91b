//! A cache together with its routes at one moment, which say whose answers its entries are.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::handle::CacheHandle;
use crate::cache::Store;
use crate::cache::entry::{Entry, Tick};
use crate::cache::snapshot::checksum;
use crate::dns::wire::NameRef;
use crate::plugins::common::stanza::{self, Stanza};
use crate::upstream::{self, Id, Routes, RoutesByName, ZoneRoute};

/// The quick first step of making a view. No change of routes may be under way meanwhile.
pub struct Capture {
    cache: Arc<CacheHandle>,
    routes: Vec<Arc<Routes>>,
    taken: Tick,
}

impl Capture {
    pub fn of(cache: &Arc<CacheHandle>) -> Self {
        Self {
            cache: cache.clone(),
            routes: cache.stanzas().iter().map(|it| it.spec.stanza.routes()).collect(),
            taken: cache.store.tick(Instant::now()).max(cache.store.valid_from()),
        }
    }
}

pub struct CacheView {
    pub(super) cache: Arc<CacheHandle>,
    routes: HashMap<*const upstream::Stanza, RoutesByName, ahash::RandomState>,
    /// Entries that are stored as of this tick are refused once the view is outdated.
    pub(super) taken: Tick,
    digests: RefCell<HashMap<Id, u64, ahash::RandomState>>,
}

impl From<Capture> for CacheView {
    fn from(Capture { cache, routes, taken }: Capture) -> Self {
        let routes = routes.into_iter().map(RoutesByName::new);
        let routes = cache.stanzas().iter().map(key).zip(routes).collect();
        Self { cache, routes, taken, digests: RefCell::default() }
    }
}

fn key(stanza: &Stanza) -> *const upstream::Stanza {
    Arc::as_ptr(&stanza.spec.stanza)
}

impl CacheView {
    pub fn store(&self) -> &Store {
        &self.cache.store
    }

    /// The name in its block's `view` directive.
    pub fn view_name(&self) -> Option<&str> {
        Some(&*self.cache.view_name).filter(|name| !name.is_empty())
    }

    /// Whether some of its names have since been sent elsewhere.
    pub(super) fn is_outdated(&self) -> bool {
        self.store().valid_from() > self.taken
    }

    /// Whether an entry could still be served.
    pub fn is_live(&self, entry: &Entry, now: Tick) -> bool {
        let is_answered = || {
            entry
                .names()
                .is_none_or(|(name, _)| self.routes_of(name.as_ref()).any(ZoneRoute::has_answered))
        };
        self.cache.settings.allows(entry, now)
            && !entry.backup().is_some_and(|it| it.has_ended())
            && !(entry.standing.is_provisional() && is_answered())
    }

    /// A digest of the zone and upstreams of an entry's name, and of what the override says about
    /// the names that it leads to.
    pub(super) fn scope(&self, entry: &Entry) -> Option<u64> {
        let (name, targets) = entry.names()?;
        let mut scope = self.add_routes(0, name.as_ref());
        let overridden = &self.cache.overridden;
        for target in targets.take_while(|_| !overridden.is_empty()) {
            let of_addresses = |addresses: &[_]| checksum(format!("{addresses:?}").as_bytes());
            if let Some(addresses) = overridden.with_host(target.as_ref(), of_addresses) {
                scope = combine(scope, addresses);
            }
            if let Some(zone) = overridden.zone_of(target.as_ref()) {
                scope = self.add_routes(combine(scope, checksum(zone.wire())), target.as_ref());
            }
        }
        Some(scope)
    }

    fn add_routes(&self, scope: u64, name: NameRef<'_>) -> u64 {
        let mut digests = self.digests.borrow_mut();
        let digest = |route: &ZoneRoute| {
            *digests.entry(route.id()).or_insert_with(|| checksum(route.identity().as_bytes()))
        };
        self.routes_of(name).map(digest).fold(scope, combine)
    }

    fn routes_of<'a>(&'a self, name: NameRef<'a>) -> impl Iterator<Item = &'a ZoneRoute> {
        stanza::reached_by(self.cache.stanzas(), name)
            .filter_map(move |stanza| self.routes.get(&key(stanza))?.get(name))
    }
}

/// Joins two digests, in a way that depends on their order.
fn combine(first: u64, second: u64) -> u64 {
    first.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(second)
}
