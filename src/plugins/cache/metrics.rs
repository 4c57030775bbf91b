//! The metrics of `cache`.

use std::sync::Arc;

use crate::cache::store::{Partition, Store};
use crate::chain::ServerZone;
use crate::support::metrics::{Counter, Family, Gauge, Registry};

const LABELS: &[&str] = &["server", "zones", "view"];
const LABELS_BY_PARTITION: &[&str] = &["server", "type", "zones", "view"];

static ENTRIES: Family<Gauge> =
    Family::gauge("coredns_cache_entries", "Replies in the cache.", LABELS_BY_PARTITION);
static HITS: Family<Counter> = Family::counter(
    "coredns_cache_hits_total",
    "Queries answered from the cache.",
    LABELS_BY_PARTITION,
);
static EVICTIONS: Family<Counter> = Family::counter(
    "coredns_cache_evictions_total",
    "Replies removed to make room.",
    LABELS_BY_PARTITION,
);
static REQUESTS: Family<Counter> =
    Family::counter("coredns_cache_requests_total", "Queries that reached the cache.", LABELS);
static MISSES: Family<Counter> =
    Family::counter("coredns_cache_misses_total", "Queries that the cache passed on.", LABELS);
static PREFETCHES: Family<Counter> =
    Family::counter("coredns_cache_prefetch_total", "Refreshes begun in the background.", LABELS);
static SERVED_STALE: Family<Counter> =
    Family::counter("coredns_cache_served_stale_total", "Expired replies served.", LABELS);
static DROPS: Family<Counter> =
    Family::counter("coredns_cache_drops_total", "Replies not stored: wrong question.", LABELS);

/// One cache's series on one listener.
pub struct CacheMetrics {
    pub requests: Arc<Counter>,
    pub hits: [Arc<Counter>; 2],
    pub misses: Arc<Counter>,
    pub evictions: [Arc<Counter>; 2],
    pub prefetches: Arc<Counter>,
    pub served_stale: Arc<Counter>,
    pub drops: Arc<Counter>,
}

impl CacheMetrics {
    pub fn new(registry: &Registry, at: &ServerZone, zones: &str, store: &Arc<Store>) -> Self {
        let (server, view) = (&*at.server, &*at.view);
        let plain = [server, zones, view];
        let by_partition = ["success", "denial"].map(|partition| [server, partition, zones, view]);
        for (partition, labels) in
            [Partition::Success, Partition::Denial].into_iter().zip(&by_partition)
        {
            let store = Arc::downgrade(store);
            ENTRIES
                .with(registry, labels)
                .follow(move || Some(store.upgrade()?.len_of(partition) as f64));
        }
        Self {
            requests: REQUESTS.with(registry, &plain),
            hits: by_partition.map(|labels| HITS.with(registry, &labels)),
            misses: MISSES.with(registry, &plain),
            evictions: by_partition.map(|labels| EVICTIONS.with(registry, &labels)),
            prefetches: PREFETCHES.with(registry, &plain),
            served_stale: SERVED_STALE.with(registry, &plain),
            drops: DROPS.with(registry, &plain),
        }
    }
}

pub struct CacheTotals {
    pub hits: u64,
    pub misses: u64,
    pub served_stale: u64,
}

/// The counts of all caches since the process began.
pub fn cache_totals(registry: &Registry) -> CacheTotals {
    CacheTotals {
        hits: HITS.total(registry),
        misses: MISSES.total(registry),
        served_stale: SERVED_STALE.total(registry),
    }
}
