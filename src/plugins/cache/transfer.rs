//! Which entries go into a snapshot, and which come back from one.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use super::view::CacheView;
use crate::cache::entry::{Entry, Standing, Tick};
use crate::cache::snapshot::{ReadError, Reader, Record, Stamp, Writer};
use crate::dns::wire::Query;
use crate::upstream::{AddressId, Provenance};

/// What a snapshot is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It has only what may be served stale, and that comes back as a last resort.
    File,
    /// It has every entry, and each stays as fresh as it was.
    HandOver,
}

pub const MAX_FILE: usize = 16 << 20;
/// More than a record's fixed fields take.
const OVERHEAD: usize = 40;

/// Writes a snapshot, and returns the number of its entries. `stamp` is the time now.
pub fn export(
    views: &[CacheView],
    purpose: Purpose,
    stamp: Stamp,
    output: impl Write,
) -> io::Result<usize> {
    let (began, mut count) = (Instant::now(), 0);
    let is_wanted = |view: &CacheView, entry: &Entry, now| {
        let may_be_stale = view.cache.settings.stale_rules(entry, Duration::ZERO).is_some();
        let suits_file = may_be_stale && entry.standing != Standing::Superseded;
        (purpose == Purpose::HandOver || suits_file) && view.is_live(entry, now)
    };
    let views = views.iter().filter(|it| purpose == Purpose::HandOver || it.cache.serves_stale());
    let mut budget = (purpose == Purpose::File).then(|| {
        let mut sizes = Sizes::default();
        for view in views.clone() {
            let now = view.store().tick(began);
            for batch in view.store().batches() {
                batch.for_each(|entry| {
                    if is_wanted(view, entry, now) {
                        sizes.add(entry.idle(now), record_size(entry));
                    }
                });
            }
        }
        // The rest is for the frames' headers.
        sizes.budget(MAX_FILE - (64 << 10))
    });
    let mut writer = Writer::new(output, stamp)?;
    for view in views {
        let now = view.store().tick(began);
        for batch in view.store().batches() {
            batch.for_each(|entry| {
                if is_wanted(view, entry, now)
                    && budget.as_mut().is_none_or(|it| it.take(entry.idle(now), record_size(entry)))
                    && let Some(scope) = view.scope(entry)
                {
                    let upstream = entry.upstream().map(AddressId::address);
                    let upstream = upstream.as_deref().unwrap_or_default();
                    writer.push(&Record::of(entry, (view.cache.block, scope), upstream, now));
                    count += 1;
                }
            });
            if view.is_outdated() {
                return Err(io::Error::new(io::ErrorKind::Interrupted, "the upstreams changed"));
            }
            writer.end_batch()?;
        }
    }
    writer.finish().map(|()| count)
}

/// At least as much as its record takes.
fn record_size(entry: &Entry) -> usize {
    OVERHEAD + entry.size() + entry.upstream().map_or(0, |it| it.address().len())
}

/// The bytes that entries take, by the power of two of the time since they were last used.
struct Sizes([usize; 65]);

impl Default for Sizes {
    fn default() -> Self {
        Self([0; _])
    }
}

fn idle_class(idle: Duration) -> usize {
    (u64::BITS - idle.as_secs().leading_zeros()) as usize
}

impl Sizes {
    fn add(&mut self, idle: Duration, size: usize) {
        self.0[idle_class(idle)] += size;
    }

    fn budget(&self, total: usize) -> Budget {
        let mut budget = Budget { total, last_class: 0, for_last_class: total };
        while let Some(left) =
            self.0.get(budget.last_class).and_then(|&size| budget.for_last_class.checked_sub(size))
        {
            (budget.last_class, budget.for_last_class) = (budget.last_class + 1, left);
        }
        budget
    }
}

/// Gives a file's room to the entries that were used most lately.
struct Budget {
    total: usize,
    last_class: usize,
    for_last_class: usize,
}

impl Budget {
    fn take(&mut self, idle: Duration, size: usize) -> bool {
        let class = idle_class(idle);
        let is_last = class == self.last_class;
        if class > self.last_class || size > self.total || is_last && size > self.for_last_class {
            return false;
        }
        self.total -= size;
        if is_last {
            self.for_last_class -= size;
        }
        true
    }
}

#[derive(Default)]
pub struct Imported {
    pub entries: usize,
    pub error: Option<ReadError>,
}

/// Adds a snapshot that was made `elapsed` ago to the caches. It replaces no entry.
pub fn import(
    views: &[CacheView],
    purpose: Purpose,
    reader: Reader<impl Read>,
    elapsed: Duration,
) -> Imported {
    let (began, mut entries) = (Instant::now(), 0);
    let mut by_block = HashMap::<_, Vec<_>>::new();
    for view in views {
        by_block.entry(view.cache.block).or_default().push(view);
    }
    let outcome = reader.for_each(|record| {
        for view in by_block.get(&record.block).into_iter().flatten() {
            let added = add(view, &record, purpose, view.store().tick(began), elapsed);
            entries += usize::from(added.is_some());
        }
    });
    Imported { entries, error: outcome.err() }
}

fn add(
    view: &CacheView,
    record: &Record<'_>,
    purpose: Purpose,
    now: Tick,
    elapsed: Duration,
) -> Option<()> {
    let (store, settings) = (view.store(), &view.cache.settings);
    let bytes = record.query()?;
    let query = Query::parse(&bytes).ok()?;
    let upstream = Some(record.upstream).filter(|it| !it.is_empty()).and_then(AddressId::of);
    let provenance = Provenance { upstream, ..Provenance::default() };
    let limits = (&settings.partitions, settings.servfail);
    let mut entry = record.to_entry(&query, &provenance, limits, now.before(elapsed)?)?;
    let is_allowed = match (record.standing, purpose) {
        (Standing::Normal, Purpose::HandOver) => settings.allows(&entry, now),
        (Standing::Normal, Purpose::File) => settings.demote(&mut entry, Standing::Restored, now),
        (standing, _) => settings.demote(&mut entry, standing, now),
    };
    let slot = store.slot(&query);
    let is_new = store.visit(slot, |_| Some(())).is_none();
    (is_allowed && is_new && view.scope(&entry) == Some(record.scope))
        .then(|| _ = store.replace(slot, view.taken, Some(entry), |_| true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_file_has_the_entries_that_were_used_last() {
        let idle = [4000, 70, 70, 1, 70, 0].map(Duration::from_secs);
        let mut sizes = Sizes::default();
        idle.iter().for_each(|&time| sizes.add(time, 10));
        let taken = |room| {
            let mut budget = sizes.budget(room);
            idle.map(|time| budget.take(time, 10))
        };
        assert_eq!(taken(35), [false, true, false, true, false, true]);
        assert_eq!(taken(60), [true; 6]);
    }
}
