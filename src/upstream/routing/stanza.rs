//! A `forward` stanza: what the Corefile says of it, and the routes that it has at the moment.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::corefile::Location;
use crate::dns::wire::{Name, NameRef};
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
pub(super) struct ZoneRoute {
    pub route: Arc<Route>,
    /// The sources of its answers. A Service or a host name stays the same source when it moves.
    pub origins: Arc<[Target]>,
}

impl ZoneRoute {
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

    /// The route for a name that reached the stanza's zone number `zone`.
    pub fn route(&self, zone: usize, name: NameRef<'_>) -> Option<Arc<Route>> {
        self.routes.load().entry(zone, name).map(|entry| entry.route.clone())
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

/// A stanza's routes before and after a change of whose answers some names get.
pub struct Change {
    pub stanza: Arc<Stanza>,
    before: Arc<Routes>,
    after: Arc<Routes>,
    /// The changes to the stanza's own zones, by zone because there may be thousands.
    positions: HashMap<Name, usize>,
}

impl Change {
    pub(super) fn between(
        stanza: &Arc<Stanza>,
        before: Arc<Routes>,
        after: Arc<Routes>,
    ) -> Option<Self> {
        let positions = after.own.iter().map(|entry| entry.route.zone.clone()).zip(0..).collect();
        let change = Self { stanza: stanza.clone(), before, after, positions };
        let zones = change.before.all().chain(change.after.all());
        let matters = zones.into_iter().any(|entry| change.affects(entry.route.zone.as_ref()));
        matters.then_some(change)
    }

    pub fn affects(&self, name: NameRef<'_>) -> bool {
        let position = |zone: NameRef<'_>| self.positions.get(zone.wire()).copied();
        let zone = name.ancestors().find_map(position).unwrap_or(0);
        match (self.before.entry(zone, name), self.after.entry(zone, name)) {
            (Some(before), Some(after)) => {
                before.origins != after.origins || before.is_raced() && !after.is_raced()
            }
            _ => false,
        }
    }
}
