//! Sharing the room for pending queries among those who want it.
//!
//! A client may hold as much room on a route as is still free. So one flood takes half, two take a
//! third each, and there is always some left for a client that holds none, or for another zone.

use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ahash::AHashMap;

use crate::support::rate::RateLimiter;
use crate::upstream::Id;

/// The most queries that wait for upstreams, over all workers.
const MAX_PENDING: usize = 16_384;
const MIN_PER_WORKER: usize = 1024;
/// A query counts once more for each so many bytes, which bounds memory too.
const BYTES_PER_UNIT: usize = 512;

/// A client at its limit may still replace its own old queries this often, so that it is served as
/// soon as its flood ends. Any faster, and under overload no query would live to see its reply.
const TURNOVER_INTERVAL: Duration = Duration::from_micros(500);
const TURNOVER_BURST: u32 = 64;

/// The room that one pending query takes.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    holder: (IpAddr, Id),
    units: usize,
}

impl Share {
    pub fn new(client: IpAddr, route: Id, query_len: usize) -> Self {
        Self { holder: (client, route), units: units(query_len) }
    }
}

pub fn units(query_len: usize) -> usize {
    1 + query_len / BYTES_PER_UNIT
}

pub struct Admission {
    free: usize,
    held: AHashMap<(IpAddr, Id), usize>,
    turnover: RateLimiter,
}

impl Admission {
    pub fn new(workers: usize) -> Self {
        Self {
            free: (MAX_PENDING / workers).max(MIN_PER_WORKER),
            held: AHashMap::new(),
            turnover: RateLimiter::new(TURNOVER_INTERVAL, TURNOVER_BURST),
        }
    }

    pub fn admit(&mut self, share: Share) -> bool {
        if self.held_by(share) + share.units > self.free {
            return false;
        }
        self.take(share);
        true
    }

    /// Whether a query that was not admitted may look for another to push out.
    pub fn may_displace(&mut self, now: Instant) -> bool {
        self.turnover.take(now)
    }

    /// Whether `victim` frees enough room, and is no lighter a user than `newcomer`.
    pub fn outweighs(&self, victim: Share, newcomer: Share) -> bool {
        victim.units >= newcomer.units && self.held_by(victim) >= self.held_by(newcomer)
    }

    /// Takes room that a victim has just given back.
    pub fn take(&mut self, share: Share) {
        self.free -= share.units;
        *self.held.entry(share.holder).or_default() += share.units;
    }

    pub fn release(&mut self, share: Share) {
        self.free += share.units;
        if let Entry::Occupied(mut held) = self.held.entry(share.holder) {
            *held.get_mut() -= share.units;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }

    pub fn held_by(&self, share: Share) -> usize {
        self.held.get(&share.holder).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::upstream::next_id;

    #[test]
    fn floods_leave_room_for_other_clients_and_zones() {
        let (mut admission, route) = (Admission::new(1), next_id());
        let share = |host: u8, route| Share::new([127, 0, 0, host].into(), route, 40);
        let mut flood = |host| (0..).take_while(|_| admission.admit(share(host, route))).count();
        assert_eq!([flood(1), flood(2)], [MAX_PENDING / 2, MAX_PENDING / 4]);
        assert!(admission.admit(share(3, route)));
        assert!(admission.admit(share(1, next_id())));
        assert!(admission.outweighs(share(1, route), share(3, route)));
        assert!(!admission.outweighs(share(3, route), share(1, route)));
    }
}
