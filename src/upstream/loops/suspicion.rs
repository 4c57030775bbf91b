//! How many probes clients can cause.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::dns::wire::{Name, Protocol, RecordType};
use crate::support::rate::RateLimiter;
use crate::upstream::Id;

const UPSTREAM_INTERVAL: Duration = Duration::from_secs(1);
const UPSTREAM_BURST: u32 = 16;
/// Half the upstream's, so that one client's flood leaves the other half to the rest.
const CLIENT_INTERVAL: Duration = Duration::from_secs(2);
const CLIENT_BURST: u32 = 8;
/// Slow answers are everyday events, and few loops show only as slowness.
const SLOWNESS_INTERVAL: Duration = Duration::from_secs(5);

/// A pending query that may be looping.
pub struct Suspicion {
    /// Identifies the upstream and zone under suspicion.
    pub loops: Id,
    pub name: Name,
    pub qtype: RecordType,
    pub protocol: Protocol,
    /// The client that sent the same question again. `None` if the query is merely overdue.
    pub duplicate_from: Option<IpAddr>,
}

/// The rounds of probes that suspicion may send to one upstream of one zone. Routine and healing
/// probes are not counted here, so no client can use them up.
pub struct Budget {
    duplicates: RateLimiter,
    slowness: RateLimiter,
    /// Only a client that got a round is listed, so `duplicates` bounds their number.
    clients: HashMap<IpAddr, RateLimiter>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            duplicates: RateLimiter::new(UPSTREAM_INTERVAL, UPSTREAM_BURST),
            slowness: RateLimiter::new(SLOWNESS_INTERVAL, 1),
            clients: HashMap::new(),
        }
    }
}

impl Budget {
    pub fn take(&mut self, now: Instant, duplicate_from: Option<IpAddr>) -> bool {
        let Some(client) = duplicate_from else { return self.slowness.take(now) };
        if !self.duplicates.allows(now) {
            return false;
        }
        self.clients.retain(|_, rate| !rate.is_idle(now));
        let own =
            self.clients.entry(client).or_insert(RateLimiter::new(CLIENT_INTERVAL, CLIENT_BURST));
        own.take(now) && self.duplicates.take(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_clients_flood_gets_few_rounds_and_leaves_some_for_others() {
        let (start, mut budget) = (Instant::now(), Budget::default());
        let client = |host: u8| Some(IpAddr::from([127, 0, 0, host]));
        let times = (0..10_000).map(|tick| start + Duration::from_millis(tick));
        assert_eq!(times.filter(|&now| budget.take(now, client(1))).count(), 12);
        assert!(budget.take(start + Duration::from_secs(10), client(2)));
    }
}
