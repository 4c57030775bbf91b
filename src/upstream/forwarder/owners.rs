//! Which worker is asking a question upstream at the moment.
//!
//! A looped query may come back on any worker, and must coalesce with its original. Workers pass a
//! duplicate to the worker that owns the question, so exchanges need no lock. A slot collision
//! between two questions costs only that extra hop.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Question;
use super::abandoned::AbandonedAttempts;
use super::pending::Hashes;
use super::question::Variant;

/// With a thousand exchanges pending, about one new question in thirty meets a taken slot.
const SLOTS: usize = 1 << 15;
/// A slot's low bits count the owner's exchanges. The bits above hold the owner's index.
const COUNT_BITS: u32 = 20;
const COUNT_MASK: u32 = (1 << COUNT_BITS) - 1;

pub const MAX_WORKERS: usize = 1 << (u32::BITS - COUNT_BITS);

pub struct InFlightOwners {
    workers: usize,
    hasher: ahash::RandomState,
    /// Empty for a single worker.
    slots: Box<[AtomicU32]>,
    pub(super) abandoned: AbandonedAttempts,
}

impl InFlightOwners {
    pub fn new(workers: usize, [a, b, c, d]: [u64; 4]) -> Self {
        let slots = (0..if workers > 1 { SLOTS } else { 0 }).map(|_| AtomicU32::new(0)).collect();
        let hasher = ahash::RandomState::with_seeds(a, b, c, d);
        Self { workers, hasher, slots, abandoned: AbandonedAttempts::default() }
    }

    pub(super) fn workers(&self) -> usize {
        self.workers
    }

    pub(super) fn hashes(&self, question: &Question) -> Hashes {
        let key = self.hasher.hash_one(&question.key);
        let Variant { header_flags, dnssec_ok, content } = &question.variant;
        let flags = u32::from(u16::from_be_bytes(*header_flags)) << 1 | u32::from(*dnssec_ok);
        let key_and_variant = match content.is_empty() {
            true => key ^ u64::from(flags).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            false => self.hasher.hash_one((key, flags, content)),
        };
        Hashes { key, key_and_variant }
    }

    /// Claims a question for `worker`, or else says which worker has it.
    pub(super) fn claim(&self, hash: u64, worker: usize) -> Result<(), usize> {
        let Some(slot) = self.slot(hash) else { return Ok(()) };
        let owner = |value: u32| (value >> COUNT_BITS) as usize;
        let claimed = slot.try_update(Relaxed, Relaxed, |value| match value & COUNT_MASK {
            0 => Some((worker as u32) << COUNT_BITS | 1),
            _ => (owner(value) == worker).then_some(value + 1),
        });
        claimed.map(drop).map_err(owner)
    }

    pub(super) fn release(&self, hash: u64) {
        if let Some(slot) = self.slot(hash) {
            slot.fetch_sub(1, Relaxed);
        }
    }

    /// Uses the middle bits of the hash, because the hash tables use the lowest and highest.
    fn slot(&self, hash: u64) -> Option<&AtomicU32> {
        self.slots.get((hash >> 32) as usize % SLOTS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_owns_a_slot_until_its_last_exchange_ends() {
        let owners = InFlightOwners::new(2, [0; 4]);
        assert_eq!([1, 1, 0].map(|worker| owners.claim(7, worker)), [Ok(()), Ok(()), Err(1)]);
        owners.release(7);
        assert_eq!(owners.claim(7, 0), Err(1));
        owners.release(7);
        assert_eq!(owners.claim(7, 0), Ok(()));
    }
}
