//! The probes of other resolvers that have lately passed through.
//!
//! Any client can make up a probe's name. So the table is shared fairly, and a flood leaves room
//! for real probes.

use std::collections::{HashSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::upstream::Id;
use crate::upstream::limits::shares::Shares;
use crate::upstream::probe_name::Nonce;

/// Longer than any probe lives.
const KEPT_FOR: Duration = Duration::from_secs(5);
const CAPACITY: usize = 16_384;

pub struct ForeignProbes {
    seen: HashSet<(Nonce, Id)>,
    by_age: VecDeque<(Instant, (Nonce, Id), IpAddr)>,
    shares: Shares<IpAddr>,
}

impl Default for ForeignProbes {
    fn default() -> Self {
        Self { seen: HashSet::new(), by_age: VecDeque::new(), shares: Shares::new(CAPACITY) }
    }
}

impl ForeignProbes {
    /// Notes a probe at a stanza, and says whether it is there for the first time.
    ///
    /// A probe that there is no room for does not count as new: unrecorded, it could loop for ever.
    pub fn is_new(&mut self, now: Instant, nonce: Nonce, stanza: Id, client: IpAddr) -> bool {
        while let Some((_, old, sender)) =
            self.by_age.pop_front_if(|(at, ..)| *at + KEPT_FOR <= now)
        {
            self.seen.remove(&old);
            self.shares.release(sender, 1);
        }
        let probe = (nonce, stanza);
        let is_new = !self.seen.contains(&probe) && self.shares.try_take(client, 1);
        if is_new {
            self.seen.insert(probe);
            self.by_age.push_back((now, probe, client));
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::upstream::next_id;

    #[test]
    fn a_flood_leaves_room_for_other_clients_and_is_forgotten() {
        let (start, stanza, mut foreign_probes) =
            (Instant::now(), next_id(), ForeignProbes::default());
        let mut flood = |now, host: u8| {
            let nonces = std::iter::repeat_with(|| Nonce::new(&mut rand::rng()));
            nonces
                .take_while(|&it| foreign_probes.is_new(now, it, stanza, [127, 0, 0, host].into()))
                .count()
        };
        assert_eq!([flood(start, 1), flood(start, 2)], [CAPACITY / 2, CAPACITY / 4]);
        assert_eq!(flood(start + KEPT_FOR, 1), CAPACITY / 2);
    }
}
