//! Sharing a fixed capacity among clients, with no eviction.
//!
//! A holder may have as much as is still free. So one flood takes half, two take a third each, and
//! there is always some left for a holder that has none.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use ahash::AHashMap;

pub struct Shares<K> {
    free: usize,
    held: AHashMap<K, usize>,
}

impl<K: Copy + Eq + Hash> Shares<K> {
    pub fn new(capacity: usize) -> Self {
        Self { free: capacity, held: AHashMap::new() }
    }

    /// Takes `units`, unless that would leave the holder with more than was free.
    pub fn try_take(&mut self, holder: K, units: usize) -> bool {
        let fits = self.held_by(holder) + units <= self.free;
        if fits {
            self.take(holder, units);
        }
        fits
    }

    /// Takes units that another holder has just released.
    pub fn take(&mut self, holder: K, units: usize) {
        self.free -= units;
        *self.held.entry(holder).or_default() += units;
    }

    pub fn release(&mut self, holder: K, units: usize) {
        self.free += units;
        if let Entry::Occupied(mut held) = self.held.entry(holder) {
            *held.get_mut() -= units;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }

    pub fn held_by(&self, holder: K) -> usize {
        self.held.get(&holder).copied().unwrap_or(0)
    }
}
