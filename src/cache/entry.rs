//! One cached reply: its bytes, and where its TTLs are.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::lifetime::Lifetime;
use crate::dns::wire::{
    Flag, Message, Name, Protocol, Query, Rcode, Record, RecordType, Section, header,
};
use crate::sys;
use crate::upstream::{AddressId, Backup, Provenance};

/// Milliseconds on the monotonic clock, counted from [`Tick::START`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub u64);

impl Tick {
    /// When a cache is made. It is a year, because a restored entry is older than its cache.
    pub const START: Self = Self(365 * 86_400_000);

    pub fn before(self, duration: Duration) -> Option<Self> {
        self.0.checked_sub(duration.as_millis().try_into().ok()?).map(Self)
    }

    /// In tenths of a second, which last 13 years in 32 bits.
    fn coarse(self) -> u32 {
        (self.0 / 100) as u32
    }

    fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis() as u64))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Answer,
    /// A referral, or a reply with no records. It is counted among the answers.
    Empty,
    Denial,
    /// SERVFAIL or NOTIMP from an upstream. It is counted among the denials.
    Error,
}

/// When an entry may be served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Normal,
    /// It came with a TTL of 0, which means "for this query alone", so it is never served stale.
    FreshOnly,
    /// It is from the cache file.
    Restored,
    /// A backup gave it to an earlier process, which alone could tell when that backup ends.
    RestoredBackup,
    /// Its name has since been sent to other upstreams.
    Superseded,
}

impl Standing {
    /// Whether it counts as expired whatever its TTL, and is served only if upstreams fail.
    #[inline]
    pub fn is_last_resort(self) -> bool {
        !matches!(self, Self::Normal | Self::FreshOnly)
    }

    /// Whether it ends as soon as its name's upstreams have answered any query.
    #[inline]
    pub fn is_provisional(self) -> bool {
        matches!(self, Self::RestoredBackup | Self::Superseded)
    }
}

/// The flags of a query that its answer depends on: DO and CD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant(pub(super) u8);

impl Variant {
    fn of(query: &Query<'_>) -> Self {
        Self(u8::from(query.dnssec_ok()) << 1 | u8::from(query.flag(Flag::CheckingDisabled)))
    }

    pub fn dnssec_ok(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn checking_disabled(self) -> bool {
        self.0 & 1 != 0
    }
}

pub enum Age {
    Fresh { seconds_left: u32 },
    Expired { since: Duration },
}

/// More than any client takes over UDP, even with `bufsize`.
const LARGE_REPLY: usize = 4097;

const REFRESHING: u8 = 1;
/// Flag: the entry has been served to a client since its last refresh began.
const SERVED: u8 = 2;
/// Flag: the store's watcher is to hear when the entry goes.
const WATCHED: u8 = 4;

/// Hits change only the atomic fields, and only when their values differ, so that a popular entry's
/// cache line stays shared among the cores.
#[repr(C)]
pub struct Entry {
    body: Body,
    pub stored: Tick,
    pub ttl: u32,
    pub hash: u32,
    last_used: AtomicU32,
    no_refresh_before: AtomicU32,
    /// Hits in a row without a long gap, counted only as far as `prefetch` cares.
    streak: AtomicU16,
    reply_len: u16,
    flags: AtomicU8,
    pub variant: Variant,
    pub kind: Kind,
    pub standing: Standing,
}

/// The reply, with its question in lower case and its upstream in place of its ID, and then the
/// offset of each TTL. The few entries with more fields take a second allocation, so that the
/// others stay small.
enum Body {
    Plain(Box<[u8]>),
    Extended(Box<Extended>),
}

struct Extended {
    bytes: Box<[u8]>,
    /// See [`Query::selectors`].
    selectors: Option<Vec<u8>>,
    backup: Option<Arc<Backup>>,
}

impl Entry {
    /// `reply` answers `query`. It has an OPT only for extended errors, as its last record.
    pub fn new(
        query: &Query<'_>,
        reply: &Message<'_>,
        lifetime: &Lifetime,
        provenance: &Provenance,
        now: Tick,
    ) -> Option<Self> {
        let kind = lifetime.kind?;
        let reply_len = u16::try_from(reply.end()).ok()?;
        let records: usize =
            Section::ALL.iter().map(|&it| usize::from(header::count(reply.bytes(), it))).sum();
        let mut bytes = Vec::with_capacity(reply.end() + 2 * records);
        bytes.extend_from_slice(&reply.bytes()[..reply.end()]);
        let with_ttl = reply.records().filter(|record| record.rtype != RecordType::OPT);
        bytes.extend(with_ttl.flat_map(|record| (record.ttl_offset() as u16).to_ne_bytes()));
        let name = query.name().wire();
        bytes.get_mut(header::LEN..header::LEN + name.len())?.copy_from_slice(name);
        *bytes.first_chunk_mut()? = AddressId::to_bytes(provenance.upstream);
        // glibc takes an empty reply with neither AA nor RA for a failure.
        if header::flag(&bytes, Flag::RecursionAvailable) {
            header::set_flag(&mut bytes, Flag::Authoritative, false);
        }
        let body = match (bytes.into(), query.selectors(), provenance.backup.clone()) {
            (bytes, None, None) => Body::Plain(bytes),
            (bytes, selectors, backup) => {
                Body::Extended(Box::new(Extended { bytes, selectors, backup }))
            }
        };
        Some(Self {
            body,
            standing: if lifetime.offered > 0 { Standing::Normal } else { Standing::FreshOnly },
            stored: now,
            ttl: lifetime.ttl,
            hash: 0,
            last_used: AtomicU32::new(now.coarse()),
            no_refresh_before: AtomicU32::new(0),
            streak: AtomicU16::new(0),
            reply_len,
            flags: AtomicU8::new(0),
            variant: Variant::of(query),
            kind,
        })
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match &self.body {
            Body::Plain(bytes) => bytes,
            Body::Extended(extended) => &extended.bytes,
        }
    }

    #[inline]
    fn extended(&self) -> Option<&Extended> {
        match &self.body {
            Body::Plain(_) => None,
            Body::Extended(extended) => Some(extended),
        }
    }

    /// Its ID means nothing, and its TTLs are as they came.
    pub fn reply(&self) -> &[u8] {
        &self.bytes()[..self.reply_len.into()]
    }

    /// Its fields may straddle two cache lines.
    pub fn prefetch(&self) {
        sys::prefetch(&self.body);
        sys::prefetch(&self.kind);
    }

    pub fn prefetch_bytes(&self) {
        let last = self.bytes().len() - 1;
        for offset in [0, 64, 128, last] {
            sys::prefetch(&self.bytes()[offset.min(last)]);
        }
    }

    pub fn size(&self) -> usize {
        self.bytes().len() + self.selectors().map_or(0, Vec::len)
    }

    #[inline]
    pub(super) fn selectors(&self) -> Option<&Vec<u8>> {
        self.extended()?.selectors.as_ref()
    }

    #[inline]
    pub fn backup(&self) -> Option<&Arc<Backup>> {
        self.extended()?.backup.as_ref()
    }

    /// `None` if a directive made the reply.
    #[inline]
    pub fn upstream(&self) -> Option<AddressId> {
        AddressId::from_bytes(*self.bytes().first_chunk()?)
    }

    /// The name asked for, and the others that the reply leads to or has addresses for.
    pub fn names(&self) -> Option<(Name, impl Iterator<Item = Name>)> {
        let reply = Message::parse(self.reply()).ok()?;
        let additional = reply
            .records()
            .filter(Record::is_additional_address)
            .flat_map(move |it| reply.name_at(it.start));
        Some((
            reply.name_at(header::LEN).ok()?,
            reply.aliases().map(|(_, target)| target).chain(additional),
        ))
    }

    #[inline]
    pub fn answers(&self, query: &Query<'_>) -> bool {
        let (name, question) = (query.name().wire(), query.question());
        self.variant == Variant::of(query)
            && self.selectors() == query.selectors().as_ref()
            && (self.bytes().get(header::LEN..query.question_end())).is_some_and(|own| {
                own.starts_with(name) && own[name.len()..] == question[name.len()..]
            })
    }

    #[inline]
    pub fn age(&self, now: Tick) -> Age {
        let elapsed = now.0.saturating_sub(self.stored.0);
        match elapsed.checked_sub(u64::from(self.ttl) * 1000) {
            None if self.standing.is_last_resort() => Age::Expired { since: Duration::ZERO },
            None => Age::Fresh { seconds_left: self.ttl - (elapsed / 1000) as u32 },
            Some(over) => Age::Expired { since: Duration::from_millis(over) },
        }
    }

    /// Writes the reply for one client, with this TTL on every record, or less if it is a backup's.
    #[inline]
    pub fn write(
        &self,
        query: &Query<'_>,
        protocol: Protocol,
        ttl: u32,
        now: Tick,
        reply: &mut Vec<u8>,
    ) {
        let ttl =
            self.backup().map_or(ttl, |it| ttl.min(it.max_client_ttl(self.kind == Kind::Answer)));
        let (bytes, offsets) = self.bytes().split_at(self.reply_len.into());
        let mut offsets = offsets.as_chunks().0;
        reply.clear();
        if bytes.len() > LARGE_REPLY && protocol == Protocol::Udp {
            offsets = write_start(bytes, offsets, reply);
        } else {
            reply.extend_from_slice(bytes);
        }
        for offset in offsets {
            reply[u16::from_ne_bytes(*offset).into()..][..4].copy_from_slice(&ttl.to_be_bytes());
        }
        query.adopt(reply);
        if self.last_used.load(Relaxed) != now.coarse() {
            self.last_used.store(now.coarse(), Relaxed);
        }
        if self.flags.load(Relaxed) & (REFRESHING | SERVED) == REFRESHING {
            self.flags.fetch_or(SERVED, Relaxed);
        }
    }

    /// The lower, the better a choice for eviction.
    pub fn eviction_rank(&self, now: Tick) -> (bool, u32) {
        (matches!(self.age(now), Age::Fresh { .. }), self.last_used.load(Relaxed))
    }

    /// How long ago it was last served, or else stored.
    pub fn idle(&self, now: Tick) -> Duration {
        let tenths = now.coarse().saturating_sub(self.last_used.load(Relaxed));
        Duration::from_millis(u64::from(tenths) * 100)
    }

    /// Counts a hit. Says whether there have been `hits` in a row, no more than `gap` apart.
    pub fn is_popular(&self, now: Tick, hits: u16, gap: Duration) -> bool {
        let last_used = Tick(u64::from(self.last_used.load(Relaxed)) * 100);
        let before = self.streak.load(Relaxed);
        let is_unbroken = now.coarse() <= last_used.after(gap).coarse();
        let streak = if is_unbroken { before.saturating_add(1).min(hits) } else { 1 };
        if streak != before {
            self.streak.store(streak, Relaxed);
        }
        streak >= hits
    }

    pub fn inherit(&mut self, old: &Self) {
        *self.streak.get_mut() = old.streak.load(Relaxed);
    }

    /// Call it under the shard's lock, so that the entry cannot go meanwhile.
    #[cfg(feature = "kernel-cache")]
    pub fn watch(&self) {
        self.flags.fetch_or(WATCHED, Relaxed);
    }

    pub(super) fn is_watched(&self) -> bool {
        self.flags.load(Relaxed) & WATCHED != 0
    }

    /// Whether a refresh has failed so lately that the next must wait.
    pub fn is_backing_off(&self, now: Tick) -> bool {
        now.coarse() < self.no_refresh_before.load(Relaxed)
    }

    /// Says whether the caller is to refresh the entry. Only one refresh runs at a time.
    pub fn begin_refresh(&self, now: Tick) -> bool {
        let begin = |state| (state & REFRESHING == 0).then_some(state & WATCHED | REFRESHING);
        !self.is_backing_off(now) && self.flags.try_update(Relaxed, Relaxed, begin).is_ok()
    }

    /// Ends a refresh that has brought nothing new.
    pub fn back_off(&self, now: Tick, pause: Duration) {
        self.no_refresh_before.store(now.after(pause).coarse(), Relaxed);
        self.flags.fetch_and(!REFRESHING, Relaxed);
    }

    /// Whether `reply` may be a copy of this entry, which a loop has brought back to its own refresh.
    pub fn may_be_echoed_by(&self, reply: &Message<'_>) -> bool {
        self.flags.load(Relaxed) & SERVED != 0
            && Message::parse(self.reply()).is_ok_and(|own| data(&own) == data(reply))
    }
}

/// Writes only the first records of a large reply, as truncated. Returns the offsets of their TTLs.
#[cold]
fn write_start<'a>(bytes: &[u8], offsets: &'a [[u8; 2]], reply: &mut Vec<u8>) -> &'a [[u8; 2]] {
    let record_end = |ttl_offset: &[u8; 2]| {
        let length_at = usize::from(u16::from_ne_bytes(*ttl_offset)) + 4;
        length_at + 2 + usize::from(u16::from_be_bytes([bytes[length_at], bytes[length_at + 1]]))
    };
    let count = 1 + offsets.partition_point(|offset| record_end(offset) < LARGE_REPLY);
    reply.extend_from_slice(&bytes[..record_end(&offsets[count - 1])]);
    let mut left = count as u16;
    for section in Section::ALL {
        let kept = header::count(bytes, section).min(left);
        header::set_count(reply, section, kept);
        left -= kept;
    }
    if count < offsets.len() {
        header::set_flag(reply, Flag::Truncated, true);
    }
    &offsets[..count]
}

/// The data of a reply's answers, whatever their order.
fn data<'a>(reply: &Message<'a>) -> (Rcode, Vec<&'a [u8]>) {
    let mut data: Vec<_> = reply.answers().map(|record| &reply.bytes()[record.rdata()]).collect();
    data.sort_unstable();
    (reply.rcode(), data)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_entry_takes_no_more_than_48_bytes_of_its_table() {
        assert!(size_of::<super::Entry>() <= 48);
    }
}
