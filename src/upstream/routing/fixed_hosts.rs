//! The override's `host` lines, as workers read them.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;

use crate::wire::{Name, NameRef};

#[derive(Default)]
pub struct FixedHosts {
    /// Every query passes here, and there are seldom any.
    has_any: AtomicBool,
    addresses: ArcSwap<HashMap<Name, Vec<IpAddr>, ahash::RandomState>>,
}

impl FixedHosts {
    pub(super) fn replace(&self, hosts: &BTreeMap<Name, Vec<IpAddr>>) {
        self.addresses.store(Arc::new(hosts.clone().into_iter().collect()));
        self.has_any.store(!hosts.is_empty(), Relaxed);
    }

    /// Shows `visit` the addresses of a name, if it has a line.
    #[inline]
    pub fn with<T>(&self, name: NameRef<'_>, visit: impl FnOnce(&[IpAddr]) -> T) -> Option<T> {
        if !self.has_any.load(Relaxed) {
            return None;
        }
        self.addresses.load().get(name.wire()).map(|addresses| visit(addresses))
    }
}
