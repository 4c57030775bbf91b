//! Finding the most frequent keys of a stream in fixed memory.
//!
//! It is the algorithm of Misra and Gries, run in each bucket of a hash table. A key with more than
//! a ninth of its bucket's arrivals is always kept. A count is never too high, and is exact unless
//! the key's bucket has overflowed.

use std::cmp::Reverse;

const SLOTS_PER_BUCKET: usize = 8;

pub struct Frequent {
    /// Its key is random, so clients cannot aim at a bucket.
    hasher: ahash::RandomState,
    /// Kept apart from the keys, so that counting a known key touches little memory.
    buckets: Box<[[Slot; SLOTS_PER_BUCKET]]>,
    /// `max_key` bytes for each slot.
    keys: Box<[u8]>,
    key_lengths: Box<[u16]>,
    max_key: usize,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    /// It stands for the key. Two keys in a few thousand share 64 bits too rarely to matter.
    hash: u64,
    /// Arrivals since the key got the slot.
    count: u32,
    /// Falls by one for each key that finds the bucket full. At 0 the slot can be taken.
    weight: u32,
}

impl Frequent {
    /// `slots` must be a power of two.
    pub fn new(slots: usize, max_key: usize) -> Self {
        Self {
            hasher: ahash::RandomState::new(),
            buckets: vec![Default::default(); slots / SLOTS_PER_BUCKET].into(),
            keys: vec![0; slots * max_key].into(),
            key_lengths: vec![0; slots].into(),
            max_key,
        }
    }

    /// Allocates nothing.
    #[inline]
    pub fn count(&mut self, key: &[u8]) {
        let hash = self.hasher.hash_one(key);
        let index = hash as usize & (self.buckets.len() - 1);
        let bucket = &mut self.buckets[index];
        if let Some(slot) = bucket.iter_mut().find(|slot| slot.hash == hash) {
            (slot.count, slot.weight) =
                (slot.count.saturating_add(1), slot.weight.saturating_add(1));
        } else if let Some(free) = bucket.iter().position(|slot| slot.weight == 0) {
            bucket[free] = Slot { hash, count: 1, weight: 1 };
            let position = index * SLOTS_PER_BUCKET + free;
            self.keys[position * self.max_key..][..key.len()].copy_from_slice(key);
            self.key_lengths[position] = key.len() as u16;
        } else {
            bucket.iter_mut().for_each(|slot| slot.weight -= 1);
        }
    }

    /// Returns the `most` keys with the highest counts, in any order, and starts afresh.
    pub fn take(&mut self, most: usize) -> Vec<(Box<[u8]>, u32)> {
        let slots = self.buckets.as_flattened().iter().map(|slot| slot.count).enumerate();
        let mut used: Vec<_> = slots.filter(|(_, count)| *count > 0).collect();
        if used.len() > most {
            used.select_nth_unstable_by_key(most, |(_, count)| Reverse(*count));
            used.truncate(most);
        }
        self.buckets.fill(Default::default());
        let key = |at: usize| &self.keys[at * self.max_key..][..self.key_lengths[at].into()];
        used.into_iter().map(|(position, count)| (key(position).into(), count)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::allocations::count_allocations;

    #[test]
    fn a_few_keys_are_counted_exactly() {
        let mut table = Frequent::new(1024, 1);
        (1..=20).for_each(|key| (0..key).for_each(|_| table.count(&[key])));
        let mut counts = table.take(3);
        counts.sort();
        assert_eq!(counts, [([18].into(), 18), ([19].into(), 19), ([20].into(), 20)]);
        assert_eq!(table.take(3), []);
    }

    #[test]
    fn a_flood_of_new_keys_neither_hides_a_busy_one_nor_allocates() {
        let mut table = Frequent::new(1024, 8);
        let ((), allocations) = count_allocations(|| {
            for number in 0..200_000_u64 {
                table.count(&number.to_be_bytes());
                if number % 100 == 99 {
                    table.count(b"busy");
                }
            }
        });
        assert_eq!(allocations, 0);
        let (key, count) = table.take(1).remove(0);
        assert_eq!(&*key, b"busy");
        assert!((1900..=2000).contains(&count), "{count}");
    }
}
