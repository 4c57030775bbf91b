//! Loading the entries that a batch of queries will need into the processor's cache.
//!
//! A lookup waits for memory three times: for the table, the entry and its bytes. That is most of
//! what a hit costs, and the waits of a batch can overlap.

use std::hint::black_box;

use smallvec::SmallVec;

use super::store::{Shard, first_bucket, widen};

/// About as many loads as a processor can have under way. It also keeps the locks brief.
const OVERLAPPING_LOADS: usize = 16;

/// A lookup that is about to be made.
#[derive(Clone, Copy)]
pub struct Hint<'a> {
    pub(super) shard: &'a Shard,
    pub(super) hash: u32,
}

impl Hint<'_> {
    pub fn prefetch_all(hints: impl Iterator<Item = Self>) {
        let mut hints = hints.peekable();
        while hints.peek().is_some() {
            let some: SmallVec<[_; OVERLAPPING_LOADS]> =
                hints.by_ref().take(OVERLAPPING_LOADS).collect();
            Self::prefetch(&some);
        }
    }

    fn prefetch(hints: &[Self]) {
        // All locks come first, because the processor moves no load past a lock.
        let lock = |hint: &Self| Some((hint.shard.0.try_read()?, hint.hash));
        let locked: SmallVec<[_; OVERLAPPING_LOADS]> = hints.iter().filter_map(lock).collect();
        for (tables, hash) in &locked {
            for table in tables.iter() {
                black_box(table.get_bucket(first_bucket(table, *hash)).is_some());
            }
        }
        let entries: SmallVec<[_; OVERLAPPING_LOADS]> = locked
            .iter()
            .filter_map(|(tables, hash)| {
                tables.iter().find_map(|it| it.iter_hash(widen(*hash)).next())
            })
            .collect();
        entries.iter().for_each(|entry| entry.prefetch());
        entries.iter().for_each(|entry| entry.prefetch_bytes());
    }
}
