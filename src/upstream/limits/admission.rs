//! The limit on pending queries, shared among pairs of a client and a route.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::shares::Shares;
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
    shares: Shares<(IpAddr, Id)>,
    turnover: RateLimiter,
}

impl Admission {
    pub fn new(workers: usize) -> Self {
        Self {
            shares: Shares::new((MAX_PENDING / workers).max(MIN_PER_WORKER)),
            turnover: RateLimiter::new(TURNOVER_INTERVAL, TURNOVER_BURST),
        }
    }

    pub fn admit(&mut self, share: Share) -> bool {
        self.shares.try_take(share.holder, share.units)
    }

    /// Whether a query that was not admitted may look for another to push out.
    pub fn may_displace(&mut self, now: Instant) -> bool {
        self.turnover.take(now)
    }

    /// Whether `victim` frees enough room, and its client holds at least as much as the newcomer's.
    pub fn outweighs(&self, victim: Share, newcomer: Share) -> bool {
        victim.units >= newcomer.units && self.held_by(victim) >= self.held_by(newcomer)
    }

    /// Takes room that a victim has just given back.
    pub fn take(&mut self, share: Share) {
        self.shares.take(share.holder, share.units);
    }

    pub fn release(&mut self, share: Share) {
        self.shares.release(share.holder, share.units);
    }

    pub fn held_by(&self, share: Share) -> usize {
        self.shares.held_by(share.holder)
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
