//! The probes of other resolvers that have lately passed through.
//!
//! Any client can make up a probe's name. As with pending queries, one may hold only as much of the
//! memory as is still free, so a flood leaves room for real probes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::upstream::Id;
use crate::upstream::probe_name::Nonce;

/// Longer than any probe lives.
const MEMORY: Duration = Duration::from_secs(5);
const CAPACITY: usize = 16_384;

#[derive(Default)]
pub struct ForeignProbes {
    seen: HashSet<(Nonce, Id)>,
    by_age: VecDeque<SeenProbe>,
    by_client: HashMap<IpAddr, usize>,
}

struct SeenProbe {
    at: Instant,
    probe: (Nonce, Id),
    client: IpAddr,
}

impl ForeignProbes {
    /// Notes a probe at a stanza, and says whether it is there for the first time.
    ///
    /// One that there is no room for does not count as new: forgetting it could let it circle.
    pub fn is_new(&mut self, now: Instant, nonce: Nonce, stanza: Id, client: IpAddr) -> bool {
        while let Some(old) = self.by_age.pop_front_if(|probe| probe.at + MEMORY <= now) {
            self.forget(&old);
        }
        let (probe, held) = ((nonce, stanza), self.by_client.get(&client).copied().unwrap_or(0));
        let is_new = held < CAPACITY - self.seen.len() && self.seen.insert(probe);
        if is_new {
            self.by_age.push_back(SeenProbe { at: now, probe, client });
            self.by_client.insert(client, held + 1);
        }
        is_new
    }

    fn forget(&mut self, probe: &SeenProbe) {
        self.seen.remove(&probe.probe);
        if let Some(held @ 2..) = self.by_client.remove(&probe.client) {
            self.by_client.insert(probe.client, held - 1);
        }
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
        assert_eq!(flood(start + MEMORY, 1), CAPACITY / 2);
        assert_eq!(foreign_probes.by_client.len(), 1);
    }
}
