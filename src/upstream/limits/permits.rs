//! The permits that `max_concurrent` allows, shared fairly over all workers.
//!
//! One client may take them all while nobody else wants any. Then a client with less than an equal
//! share still gets a permit, and the client with the most must give one up.

use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use ahash::AHashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

pub struct Permits {
    pub most: NonZeroU32,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: u64,
    by_client: AHashMap<IpAddr, Holding>,
}

/// One client's permits, as counts by worker. No count is zero.
#[derive(Default)]
struct Holding(SmallVec<[(usize, u64); 2]>);

impl Holding {
    fn total(&self) -> u64 {
        self.0.iter().map(|(_, count)| count).sum()
    }

    fn add(&mut self, worker: usize) {
        match self.0.iter_mut().find(|(known, _)| *known == worker) {
            Some((_, count)) => *count += 1,
            None => self.0.push((worker, 1)),
        }
    }

    fn remove(&mut self, worker: usize) {
        self.0.retain(|(known, count)| {
            *count -= u64::from(*known == worker);
            *count > 0
        });
    }
}

impl Taken {
    fn heaviest(&self) -> Option<Holder> {
        let (&client, holding) =
            self.by_client.iter().max_by_key(|(_, holding)| holding.total())?;
        let &(worker, _) = holding.0.iter().max_by_key(|(_, count)| count)?;
        Some(Holder { client, worker })
    }
}

/// A client on one worker. Only that worker can cancel the client's exchanges there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder {
    pub client: IpAddr,
    pub worker: usize,
}

/// Allows one exchange, until it is dropped.
pub struct Permit(Claim);

/// Identifies the permits of one holder.
pub struct Claim {
    pub permits: Arc<Permits>,
    pub holder: Holder,
}

impl Permits {
    pub fn new(most: NonZeroU32) -> Arc<Self> {
        Arc::new(Self { most, taken: Mutex::default() })
    }

    /// A permit, and the holder that must give one up for it when the limit is reached.
    pub fn take(self: &Arc<Self>, holder: Holder) -> Option<(Permit, Option<Claim>)> {
        let claim = |holder| Claim { permits: self.clone(), holder };
        let (taken, most) = (&mut *self.taken.lock(), u64::from(self.most.get()));
        let mut victim = None;
        if taken.total >= most {
            let held = taken.by_client.get(&holder.client).map_or(0, Holding::total);
            let clients = taken.by_client.len() as u64 + u64::from(held == 0);
            // The second test bounds the excess while a victim's worker lags.
            if (held + 1) * clients > most || taken.total >= 2 * most {
                return None;
            }
            victim = taken.heaviest().map(claim);
        }
        taken.total += 1;
        taken.by_client.entry(holder.client).or_default().add(holder.worker);
        Some((Permit(claim(holder)), victim))
    }

    pub fn is_exceeded(&self) -> bool {
        self.taken.lock().total > self.most.get().into()
    }

    pub fn heaviest(self: &Arc<Self>) -> Option<Claim> {
        self.taken.lock().heaviest().map(|holder| Claim { permits: self.clone(), holder })
    }
}

impl Claim {
    pub fn names(&self, Permit(its): &Permit) -> bool {
        self.holder == its.holder && Arc::ptr_eq(&self.permits, &its.permits)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut taken = self.0.permits.taken.lock();
        taken.total -= 1;
        if let Entry::Occupied(mut held) = taken.by_client.entry(self.0.holder.client) {
            held.get_mut().remove(self.0.holder.worker);
            if held.get().0.is_empty() {
                held.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_takes_places_from_the_heaviest_until_they_are_equal() {
        let permits = Permits::new(NonZeroU32::new(4).unwrap());
        let take = |host: u8| permits.take(Holder { client: [127, 0, 0, host].into(), worker: 0 });
        let mut held: Vec<_> = std::iter::from_fn(|| take(1)).map(|(permit, _)| permit).collect();
        assert_eq!(held.len(), 4);
        assert!(permits.take(Holder { worker: 1, ..held[0].0.holder }).is_none());

        while let Some((permit, victim)) = take(2) {
            assert!(permits.is_exceeded() && victim.unwrap().names(&held.remove(0)));
            held.push(permit);
        }
        let hosts: Vec<_> = held.iter().map(|permit| permit.0.holder.client.to_string()).collect();
        assert_eq!(hosts, ["127.0.0.1", "127.0.0.1", "127.0.0.2", "127.0.0.2"]);
        assert!(!permits.is_exceeded() && take(1).is_none());
        drop(held);
        assert!(permits.taken.lock().by_client.is_empty());
    }
}
