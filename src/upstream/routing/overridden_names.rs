//! The names that have a `host` or `forward` line of their own in the override, as workers read them.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::RandomState;
use arc_swap::ArcSwap;

use crate::dns::wire::{Name, NameRef};

#[derive(Default)]
pub struct OverriddenNames {
    /// A quick test: every query asks, and there are seldom any `host` lines.
    has_hosts: AtomicBool,
    has_zones: AtomicBool,
    hosts: ArcSwap<HashMap<Name, Vec<IpAddr>, RandomState>>,
    zones: ArcSwap<HashSet<Name, RandomState>>,
}

impl OverriddenNames {
    pub(super) fn set_hosts(&self, hosts: impl IntoIterator<Item = (Name, Vec<IpAddr>)>) {
        self.hosts.store(Arc::new(hosts.into_iter().collect()));
        self.has_hosts.store(!self.hosts.load().is_empty(), Relaxed);
    }

    /// The zones, other than the root, that a stanza has a route for.
    pub(super) fn set_zones(&self, zones: impl IntoIterator<Item = Name>) {
        self.zones.store(Arc::new(zones.into_iter().collect()));
        self.has_zones.store(!self.zones.load().is_empty(), Relaxed);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has_hosts.load(Relaxed) && !self.has_zones.load(Relaxed)
    }

    /// Shows `probe` the addresses of a name, if it has a `host` line.
    #[inline]
    pub fn with_host<T>(&self, name: NameRef<'_>, probe: impl FnOnce(&[IpAddr]) -> T) -> Option<T> {
        if !self.has_hosts.load(Relaxed) {
            return None;
        }
        self.hosts.load().get(name.wire()).map(|addresses| probe(addresses))
    }

    /// The longest zone above a name that has a `forward` line.
    pub fn zone_of<'a>(&self, name: NameRef<'a>) -> Option<NameRef<'a>> {
        let zones = self.zones.load();
        name.ancestors().find(|zone| zones.contains(zone.wire()))
    }
}
