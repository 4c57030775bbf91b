//! The zones that `auto` has found. Their queries are counted under their names, not the block's.

use std::sync::{Arc, OnceLock};

use ahash::AHashMap;
use arc_swap::ArcSwap;

use super::traffic::Traffic;
use crate::chain::Request;
use crate::dns::wire::Name;
use crate::plugins::Setup;

/// One for each of the block's server zones, made by its first query.
type Counters = Arc<[OnceLock<Box<Traffic>>]>;

pub struct FoundZones {
    zones: ArcSwap<AHashMap<Name, Counters>>,
    server_zone_count: usize,
}

impl FoundZones {
    pub fn of_block(setup: &mut Setup<'_>) -> Arc<Self> {
        // An interface in `bind` may have other addresses at a reload.
        let servers: Vec<_> = setup.server_zones.iter().map(|it| it.server.as_str()).collect();
        let (key, server_zone_count) = (format!("found zones {servers:?}"), servers.len());
        setup.reload_state(&key, |_| Self { zones: ArcSwap::default(), server_zone_count })
    }

    pub fn replace(&self, zones: impl Iterator<Item = Name>) {
        let fresh = || (0..self.server_zone_count).map(|_| OnceLock::new()).collect();
        self.zones.store(Arc::new(zones.map(|zone| (zone, fresh())).collect()));
    }

    /// The longest zone that holds the query's name, if it lies within the block's.
    pub(super) fn find(&self, request: &Request<'_>) -> Option<(Name, Counters)> {
        let (zones, block_zone) = (self.zones.load(), request.server_zone.zone.as_ref());
        let mut inside = request.query.name().ancestors().take_while(|zone| *zone != block_zone);
        let (zone, counters) = inside.find_map(|zone| zones.get_key_value(zone.wire()))?;
        Some((zone.clone(), counters.clone()))
    }
}
