//! A `forward` stanza: what the Corefile says of it, and the routes that it has at the moment.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;

use crate::corefile::Location;
use crate::dns::wire::{Name, NameRef};
use crate::upstream::Id;
use crate::upstream::address_id::AddressId;
use crate::upstream::health::HealthState;
use crate::upstream::limits::StanzaLimits;
use crate::upstream::options::{Options, Policy};
use crate::upstream::route::{Role, Route};
use crate::upstream::sources::address::Target;

/// What one load of the Corefile says.
pub struct StanzaSpec {
    pub stanza: Arc<Stanza>,
    /// The longer of FROM and each of the block's zones, without repeats.
    pub zones: Vec<Name>,
    pub targets: Vec<(Target, Location)>,
    pub options: Arc<Options>,
}

/// The part that outlives a reload which leaves its block unchanged.
pub struct Stanza {
    pub(super) limits: Arc<StanzaLimits>,
    pub(super) routes: ArcSwap<Routes>,
}

#[derive(Default)]
pub struct Routes {
    /// For each of the stanza's zones, in order.
    pub(super) own: Vec<ZoneRoute>,
    /// For the override's zones that lie under those.
    pub(super) narrower: HashMap<Name, ZoneRoute, ahash::RandomState>,
}

#[derive(Clone)]
pub struct ZoneRoute {
    pub(super) route: Arc<Route>,
    /// The sources of its answers. A Service or a host name stays the same source when it moves.
    pub(super) origins: Arc<[Target]>,
    /// Whether those have answered a client's query since they were given the zone.
    pub(super) has_answered: Arc<AtomicBool>,
}

impl ZoneRoute {
    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    /// Notes a reply that settled a client's question. A fallback's does not count.
    pub fn note_answer(&self, from: AddressId) {
        let mut own = self.route.members.iter().filter(|it| it.role != Role::Fallback);
        if !self.has_answered() && own.any(|it| it.upstream.address_id == Some(from)) {
            self.has_answered.store(true, Relaxed);
        }
    }

    /// Whether every upstream is known to be silent.
    pub fn is_out(&self) -> bool {
        let mut active = self.route.members.iter().filter(|it| self.route.is_active(it));
        active.all(|it| it.upstream.health.state() >= HealthState::Silent)
    }

    pub fn id(&self) -> Id {
        self.route.id
    }

    /// Its zone and sources, as text that is the same in another process with the same ones.
    pub fn identity(&self) -> String {
        let origins: Vec<_> = self.origins.iter().map(Target::to_string).collect();
        let policy = if self.is_raced() { "any" } else { "first" };
        format!("{} {policy} {}", self.route.zone, origins.join(" "))
    }

    /// Whether the answers that `before` gave are not this route's.
    pub(super) fn supersedes(&self, before: &Self) -> bool {
        before.origins != self.origins || before.is_raced() && !self.is_raced()
    }

    /// Whether any of several upstreams may have given an answer as if it were the first.
    fn is_raced(&self) -> bool {
        let several =
            self.route.members.iter().filter(|it| it.role == Role::Primary).nth(1).is_some();
        several && self.route.options.policy != Policy::Sequential
    }
}

impl Stanza {
    /// It has no routes until [`super::Routing`] is given its spec.
    pub fn new(options: &Options) -> Self {
        Self { limits: Arc::new(StanzaLimits::new(options)), routes: ArcSwap::default() }
    }

    pub fn id(&self) -> Id {
        self.limits.stanza
    }

    /// The route for a name that reached the stanza's zone number `zone`.
    pub fn route(&self, zone: usize, name: NameRef<'_>) -> Option<Arc<Route>> {
        self.routes.load().entry(zone, name).map(|entry| entry.route.clone())
    }

    /// Shows `visit` the same route, with what is known of its answers.
    pub fn with_route<T>(
        &self,
        zone: usize,
        name: NameRef<'_>,
        visit: impl FnOnce(&ZoneRoute) -> T,
    ) -> Option<T> {
        self.routes.load().entry(zone, name).map(visit)
    }

    pub fn routes(&self) -> Arc<Routes> {
        self.routes.load_full()
    }
}

impl Routes {
    fn entry(&self, zone: usize, name: NameRef<'_>) -> Option<&ZoneRoute> {
        let own = self.own.get(zone)?;
        if self.narrower.is_empty() {
            return Some(own);
        }
        let floor = own.route.zone.as_ref().wire().len();
        let mut suffixes = name.ancestors().map(NameRef::wire).take_while(|it| it.len() > floor);
        suffixes.find_map(|suffix| self.narrower.get(suffix)).or(Some(own))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &ZoneRoute> {
        let mut narrower: Vec<_> = self.narrower.iter().collect();
        narrower.sort_by_key(|(zone, _)| *zone);
        self.own.iter().chain(narrower.into_iter().map(|(_, entry)| entry))
    }
}

/// A stanza's routes, for a name that comes with no query to say which zone it reached.
pub struct RoutesByName {
    routes: Arc<Routes>,
    /// By zone, because there may be thousands.
    positions: HashMap<Name, usize>,
}

impl RoutesByName {
    pub fn new(routes: Arc<Routes>) -> Self {
        let positions = routes.own.iter().map(|entry| entry.route.zone.clone()).zip(0..).collect();
        Self { routes, positions }
    }

    pub fn get(&self, name: NameRef<'_>) -> Option<&ZoneRoute> {
        self.routes.entry(self.position(name), name)
    }

    fn position(&self, name: NameRef<'_>) -> usize {
        name.ancestors().find_map(|zone| self.positions.get(zone.wire()).copied()).unwrap_or(0)
    }
}

/// A stanza's routes before and after a change of whose answers some names get.
pub struct Change {
    pub stanza: Arc<Stanza>,
    before: Arc<Routes>,
    after: RoutesByName,
}

impl Change {
    pub(super) fn between(
        stanza: &Arc<Stanza>,
        before: Arc<Routes>,
        after: Arc<Routes>,
    ) -> Option<Self> {
        let change = Self { stanza: stanza.clone(), before, after: RoutesByName::new(after) };
        let mut zones = change.before.all().chain(change.after.routes.all());
        let matters = zones.any(|entry| change.superseded(entry.route.zone.as_ref()).is_some());
        drop(zones);
        matters.then_some(change)
    }

    /// The route that a name had, if it now gets its answers elsewhere.
    pub fn superseded(&self, name: NameRef<'_>) -> Option<&ZoneRoute> {
        let zone = self.after.position(name);
        let after = self.after.routes.entry(zone, name)?;
        self.before.entry(zone, name).filter(|before| after.supersedes(before))
    }
}
