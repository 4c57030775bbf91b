//! What was counted over some time, by one worker or by all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// The most rows that a sum keeps of each kind, so that it stays small however long it runs.
const MAX_ROWS: usize = 1024;
pub const MAX_SLOW: usize = 32;

/// After [`Sample::add`], each list has its highest figure first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    pub seconds: f64,
    pub queries: u64,
    pub cache_hits: u64,
    pub cache_misses: u64,
    /// Replies with any code but NOERROR and NXDOMAIN.
    pub failed: u64,
    /// NXDOMAIN replies for names under a search domain.
    pub search_misses: u64,
    pub clients: Vec<(IpAddr, u64)>,
    pub names: Vec<(String, u64)>,
    /// The parents of forwarded names.
    pub domains: Vec<(String, u64)>,
    /// By name and reply code.
    pub failures: Vec<((String, String), u64)>,
    pub slow: Vec<SlowReply>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlowReply {
    pub name: String,
    /// `None` if no upstream replied.
    pub upstream: Option<String>,
    pub waited_ms: f64,
}

impl Sample {
    pub fn add(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.queries += other.queries;
        self.cache_hits += other.cache_hits;
        self.cache_misses += other.cache_misses;
        self.failed += other.failed;
        self.search_misses += other.search_misses;
        merge(&mut self.clients, other.clients);
        merge(&mut self.names, other.names);
        merge(&mut self.domains, other.domains);
        merge(&mut self.failures, other.failures);

        self.slow.extend(other.slow);
        self.slow.sort_by_key(|reply| Reverse((reply.waited_ms * 1e3) as u64));
        let mut seen = HashSet::new();
        self.slow.retain(|reply| seen.insert(reply.name.clone()));
        self.slow.truncate(MAX_SLOW);
    }
}

fn merge<K: Ord>(rows: &mut Vec<(K, u64)>, more: Vec<(K, u64)>) {
    let mut sums = BTreeMap::new();
    for (key, count) in rows.drain(..).chain(more) {
        *sums.entry(key).or_default() += count;
    }
    rows.extend(sums);
    rows.sort_by_key(|(_, count)| Reverse(*count));
    rows.truncate(MAX_ROWS);
}
