//! The table of cached replies, shared by all workers. Hits take only a read lock, on one shard.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{OnceLock, Weak};
use std::time::Instant;

use hashbrown::HashTable;
use parking_lot::RwLock;

use super::cpu_cache::Hint;
use super::entry::{Entry, Kind, Tick};
use crate::dns::wire::Query;

const SHARDS: usize = 64;
/// How many entries are compared to pick one to evict.
const SAMPLE: usize = 4;
/// An entry takes one more unit of capacity for each so many bytes, so that capacity bounds memory.
const BYTES_PER_UNIT: usize = 2048;

/// How many entries a walk reads under one lock.
const BATCH: usize = 64;

/// The two partitions of a cache, each with its own capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partition {
    Success,
    Denial,
}

impl From<Kind> for Partition {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Answer | Kind::Empty => Self::Success,
            Kind::Denial | Kind::Error => Self::Denial,
        }
    }
}

/// Something that keeps copies of entries.
pub trait Watcher: Send + Sync {
    /// A watched entry is gone, or is no longer to be served as it was. Its shard is still locked.
    fn on_removed(&self, entry: &Entry);
}

pub struct Store {
    epoch: Instant,
    capacities: [usize; 2],
    /// Made by the first reply, so that thousands of quiet zones cost next to nothing.
    shards: OnceLock<Box<[Shard]>>,
    accounting: Accounting,
    watcher: RwLock<Option<Weak<dyn Watcher>>>,
}

/// The fields that misses write, kept off the CPU cache lines that hits read.
#[derive(Default)]
#[repr(align(128))]
struct Accounting {
    units_used: [AtomicUsize; 2],
    /// Replies to queries that came before this tick may be from upstreams since replaced.
    valid_from: AtomicU64,
    /// Whether there is something new to save.
    has_changed: AtomicBool,
}

/// A question is in at most one of the two tables.
#[derive(Default)]
#[repr(align(128))]
pub struct Shard(pub RwLock<[HashTable<Entry>; 2]>);

/// Where a question's entry is or would be.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    query: &'a Query<'a>,
    shard: usize,
    hash: u32,
}

/// Spreads a hash over 64 bits, because hashbrown uses the highest bits as well as the lowest.
pub fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn shard_of(key_hash: u64) -> usize {
    (key_hash >> 32) as usize % SHARDS
}

fn units(entry: &Entry) -> usize {
    1 + entry.size() / BYTES_PER_UNIT
}

/// The bucket where the search for `hash` begins.
pub fn first_bucket(table: &HashTable<Entry>, hash: u32) -> usize {
    widen(hash) as usize & (table.num_buckets() - 1)
}

/// A sample for eviction: the entries next to `hash`, which are random and already in the CPU cache.
fn neighbours(table: &HashTable<Entry>, hash: u32) -> impl Iterator<Item = (usize, &Entry)> {
    let (start, buckets) = (first_bucket(table, hash), table.num_buckets());
    let indexes = (0..buckets).map(move |step| (start + step) & (buckets - 1));
    indexes.filter_map(|index| Some((index, table.get_bucket(index)?))).take(SAMPLE)
}

impl Store {
    #[inline]
    pub fn hint(&self, key_hash: u64) -> Option<Hint<'_>> {
        let shard = &self.shards.get()?[shard_of(key_hash)];
        Some(Hint { shard, hash: key_hash as u32 })
    }

    pub fn new(capacities: [usize; 2]) -> Self {
        let (shards, accounting, watcher) = Default::default();
        Self { epoch: Instant::now(), capacities, shards, accounting, watcher }
    }

    #[cfg(feature = "kernel-cache")]
    pub fn set_watcher(&self, watcher: Weak<dyn Watcher>) {
        *self.watcher.write() = Some(watcher);
    }

    /// When an entry stops being fresh.
    #[cfg(feature = "kernel-cache")]
    pub fn expiry(&self, entry: &Entry) -> Instant {
        let tick = entry.stored.0 + u64::from(entry.ttl) * 1000;
        self.epoch + std::time::Duration::from_millis(tick.saturating_sub(Tick::START.0))
    }

    #[inline]
    pub fn tick(&self, time: Instant) -> Tick {
        let elapsed = time.saturating_duration_since(self.epoch);
        Tick(Tick::START.0 + elapsed.as_secs() * 1000 + u64::from(elapsed.subsec_millis()))
    }

    #[inline]
    pub fn slot<'a>(&self, query: &'a Query<'a>) -> Slot<'a> {
        let hash = query.key_hash();
        Slot { query, shard: shard_of(hash), hash: hash as u32 }
    }

    #[inline]
    pub fn visit<T>(&self, slot: Slot<'_>, visit: impl FnOnce(&Entry) -> Option<T>) -> Option<T> {
        let tables = self.shards.get()?[slot.shard].0.read();
        let is_it = |entry: &Entry| entry.hash == slot.hash && entry.answers(slot.query);
        tables.iter().find_map(|table| table.find(widen(slot.hash), is_it)).and_then(visit)
    }

    /// Replaces a question's entry with `new`, or removes it, unless `stays` says to keep it. `new`
    /// is discarded if its query was `asked` before the last purge.
    /// Returns how many others were evicted.
    pub fn replace(
        &self,
        slot: Slot<'_>,
        asked: Tick,
        mut new: Option<Entry>,
        stays: impl FnOnce(&Entry) -> bool,
    ) -> usize {
        if new.is_none() && self.shards.get().is_none() {
            return 0;
        }
        let shards = self.shards.get_or_init(|| (0..SHARDS).map(|_| Shard::default()).collect());
        let mut tables = shards[slot.shard].0.write();
        if asked.0 < self.accounting.valid_from.load(Relaxed) {
            // The entry, if there is one, may have been waiting for this refresh.
            new = None;
        }
        let is_it = |entry: &Entry| entry.hash == slot.hash && entry.answers(slot.query);
        if let Some(old) =
            tables.iter_mut().find_map(|it| it.find_entry(widen(slot.hash), is_it).ok())
        {
            if stays(old.get()) {
                return 0;
            }
            new.iter_mut().for_each(|new| new.inherit(old.get()));
            self.release(&old.remove().0);
        }
        let Some(mut new) = new else { return 0 };
        new.hash = slot.hash;
        if new.kind != Kind::Error && !new.standing.is_last_resort() {
            self.accounting.has_changed.store(true, Relaxed);
        }
        let partition = Partition::from(new.kind) as usize;
        let taken = &self.accounting.units_used[partition];
        taken.fetch_add(units(&new), Relaxed);
        let mut evicted = 0;
        while taken.load(Relaxed) > self.capacities[partition] {
            // A large reply evicts many small ones, and its shard must be able to grow back.
            let is_depleted = tables[partition].len() < self.capacities[partition] / SHARDS / 2;
            let evict_elsewhere = || {
                let others = shards.iter().cycle().skip(slot.hash as usize % SHARDS).take(SHARDS);
                let mut unlocked = others.filter_map(|shard| shard.0.try_write());
                unlocked.any(|mut tables| self.evict(&mut tables[partition], slot.hash, asked))
            };
            if !(is_depleted && evict_elsewhere()
                || self.evict(&mut tables[partition], slot.hash, asked))
            {
                self.release(&new);
                return evicted;
            }
            evicted += 1;
        }
        tables[partition].insert_unique(widen(slot.hash), new, |entry| widen(entry.hash));
        evicted
    }

    /// Removes the least useful of the entries near `hash`.
    fn evict(&self, table: &mut HashTable<Entry>, hash: u32, now: Tick) -> bool {
        let sample =
            neighbours(table, hash).map(|(index, entry)| (entry.eviction_rank(now), index));
        let victim = sample.min().and_then(|(_, index)| table.get_bucket_entry(index).ok());
        victim.map(|victim| self.release(&victim.remove().0)).is_some()
    }

    fn release(&self, entry: &Entry) {
        self.accounting.units_used[Partition::from(entry.kind) as usize]
            .fetch_sub(units(entry), Relaxed);
        self.tell_watcher(entry);
    }

    fn tell_watcher(&self, entry: &Entry) {
        if entry.is_watched()
            && let Some(watcher) = self.watcher.read().as_ref().and_then(Weak::upgrade)
        {
            watcher.on_removed(entry);
        }
    }

    fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.shards.get().into_iter().flatten()
    }

    /// Replies to queries that came before this tick are not stored. Each purge moves it on.
    pub fn valid_from(&self) -> Tick {
        Tick(self.accounting.valid_from.load(Relaxed))
    }

    /// As [`Self::retain`], and replies now in flight will not be stored.
    pub fn purge(&self, keeps: impl FnMut(&mut Entry) -> bool) -> usize {
        let now = self.tick(Instant::now()).0;
        self.accounting.valid_from.update(Relaxed, Relaxed, |before| before.max(now) + 1);
        self.retain(keeps)
    }

    /// Drops the entries that `keeps` refuses, and returns their number.
    pub fn retain(&self, mut keeps: impl FnMut(&mut Entry) -> bool) -> usize {
        let mut dropped = 0;
        for shard in self.shards() {
            for table in shard.0.write().iter_mut() {
                let going = table.extract_if(|entry| {
                    let (before, stays) = (entry.standing, keeps(entry));
                    if stays && entry.standing != before {
                        self.tell_watcher(entry);
                    }
                    !stays
                });
                dropped += going.inspect(|entry| self.release(entry)).count();
            }
        }
        if dropped > 0 {
            self.accounting.has_changed.store(true, Relaxed);
        }
        dropped
    }

    /// Whether a reply has been stored or purged since the last call.
    pub fn take_changed(&self) -> bool {
        self.accounting.has_changed.swap(false, Relaxed)
    }

    /// Walks the cache while it is in use. Each question that it holds throughout is seen once.
    pub fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        self.shards().flat_map(|shard| {
            // Positions would not do, because a table moves its entries when it grows.
            let mut hashes: Vec<_> = shard.0.read().iter().flatten().map(|it| it.hash).collect();
            hashes.sort_unstable();
            hashes.dedup();
            let batch = |hashes: &[u32]| Batch { shard, hashes: hashes.to_vec() };
            hashes.chunks(BATCH).map(batch).collect::<Vec<_>>()
        })
    }

    pub fn len_of(&self, partition: Partition) -> usize {
        self.shards().map(|shard| shard.0.read()[partition as usize].len()).sum()
    }

    pub fn len(&self) -> usize {
        self.len_of(Partition::Success) + self.len_of(Partition::Denial)
    }

    pub fn capacity(&self) -> usize {
        self.capacities.iter().sum()
    }
}

/// A few entries of one shard.
pub struct Batch<'a> {
    shard: &'a Shard,
    hashes: Vec<u32>,
}

impl Batch<'_> {
    /// `visit` runs under the shard's lock, so it must not wait for anything.
    pub fn for_each(&self, mut visit: impl FnMut(&Entry)) {
        let tables = self.shard.0.read();
        for &hash in &self.hashes {
            let found = tables.iter().flat_map(|table| table.iter_hash(widen(hash)));
            found.filter(|entry| entry.hash == hash).for_each(&mut visit);
        }
    }
}
