//! Loading what a batch will need of the cache before it needs it.
//!
//! Each visit waits for memory three times: for the table, the entry and its bytes. That is most of
//! what it costs, and a batch can do the waiting side by side.

use std::hint::black_box;

use smallvec::SmallVec;

use super::store::{Partition, SAMPLE, Shard, home, neighbours, widen};

/// About as many loads as a processor can have under way. It also keeps the locks brief.
const SIDE_BY_SIDE: usize = 16;

/// A visit to the cache that is about to be made.
#[derive(Clone, Copy)]
pub struct Hint<'a> {
    pub shard: &'a Shard,
    pub hash: u32,
    pub intent: Intent,
}

#[derive(Clone, Copy)]
pub enum Intent {
    Read,
    /// It will look for an entry to evict.
    Store(Partition),
}

impl Hint<'_> {
    pub fn prefetch_all(hints: impl Iterator<Item = Self>) {
        let mut hints = hints.peekable();
        while hints.peek().is_some() {
            let some: SmallVec<[_; SIDE_BY_SIDE]> = hints.by_ref().take(SIDE_BY_SIDE).collect();
            Self::prefetch(&some);
        }
    }

    fn prefetch(hints: &[Self]) {
        // All locks come first, because the processor lets no load overtake one.
        let lock = |hint: &Self| Some((hint.shard.0.try_read()?, hint.hash, hint.intent));
        let locked: SmallVec<[_; SIDE_BY_SIDE]> = hints.iter().filter_map(lock).collect();
        for (tables, hash, _) in &locked {
            for table in tables.iter() {
                black_box(table.get_bucket(home(table, *hash)).is_some());
            }
        }
        let mut entries = SmallVec::<[_; SIDE_BY_SIDE * SAMPLE]>::new();
        for &(ref tables, hash, intent) in &locked {
            match intent {
                Intent::Read => {
                    let found = tables.iter().find_map(|it| it.iter_hash(widen(hash)).next());
                    found.into_iter().for_each(|entry| entries.push((entry, intent)));
                }
                Intent::Store(partition) => neighbours(&tables[partition as usize], hash)
                    .for_each(|(_, entry)| entries.push((entry, intent))),
            }
        }
        entries.iter().for_each(|(entry, _)| entry.prefetch());
        for (entry, intent) in entries {
            match intent {
                Intent::Read => entry.prefetch_bytes(),
                Intent::Store(_) => entry.prefetch_for_freeing(),
            }
        }
    }
}
