//! What one worker counts for each watcher.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::frequent::Frequent;
use super::sample::{MAX_SLOW, Sample, SlowReply};
use crate::chain::{Client, PendingQuery};
use crate::dns::wire::{Message, Name, NameRef, Query, Rcode, header};
use crate::trace::milliseconds;
use crate::upstream::{AddressId, Answer, ForwardError};

const MAX_NAME: usize = 255;
/// How many keys of each table a worker reports at a time.
const REPORTED: usize = 256;

/// Empty while nobody watches.
#[derive(Default)]
pub struct Tallies(Vec<(u64, Tally)>);

impl Tallies {
    #[inline]
    pub fn each(&mut self, mut count: impl FnMut(&mut Tally)) {
        self.0.iter_mut().for_each(|(_, tally)| count(tally));
    }

    pub(super) fn add(&mut self, id: u64, search_domains: Arc<[Name]>) {
        self.0.push((id, Tally::new(search_domains)));
    }

    pub(super) fn remove(&mut self, id: u64) {
        self.0.retain(|(found, _)| *found != id);
    }

    /// The counts since the last call.
    pub(super) fn take(&mut self, id: u64) -> Option<Counts> {
        let (_, tally) = self.0.iter_mut().find(|(found, _)| *found == id)?;
        let Tally { clients, names, domains, failures, .. } = tally;
        let tables = [clients, names, domains, failures].map(|table| table.take(REPORTED));
        Some(Counts { totals: std::mem::take(&mut tally.totals), tables })
    }
}

/// Its tables take about 450 KiB, whatever the traffic.
pub struct Tally {
    search_domains: Arc<[Name]>,
    totals: Totals,
    clients: Frequent,
    names: Frequent,
    /// The parents of names that had to be forwarded, which show a flood of random names.
    domains: Frequent,
    /// Each key is a reply code and a name.
    failures: Frequent,
}

#[derive(Default)]
struct Totals {
    queries: u64,
    failed: u64,
    search_misses: u64,
    /// The longest first, and one for each name.
    waits: Vec<(Duration, Name, Option<AddressId>)>,
}

/// A tally's contents as they are, so that the control thread does the formatting.
pub(super) struct Counts {
    totals: Totals,
    tables: [Vec<(Box<[u8]>, u32)>; 4],
}

// The counting is never inlined, so that the path of a query stays short while nobody watches.
impl Tally {
    fn new(search_domains: Arc<[Name]>) -> Self {
        Self {
            search_domains,
            totals: Totals::default(),
            clients: Frequent::new(1024, 16),
            names: Frequent::new(1024, MAX_NAME),
            domains: Frequent::new(256, MAX_NAME),
            failures: Frequent::new(256, 2 + MAX_NAME),
        }
    }

    #[inline(never)]
    pub fn count_query(&mut self, client: &Client, query: &Query<'_>) {
        self.totals.queries += 1;
        match client.peer.ip() {
            IpAddr::V4(address) => self.clients.count(&address.octets()),
            IpAddr::V6(address) => self.clients.count(&address.octets()),
        }
        self.names.count(query.name().wire());
    }

    #[inline(never)]
    pub fn count_answered(&mut self, client: &Client, query: &Query<'_>, reply: &[u8]) {
        self.count_query(client, query);
        self.count_rcode(query.name(), header::rcode(reply));
    }

    #[inline(never)]
    pub fn count_forwarded(&mut self, client: &Client, query: &Query<'_>) {
        self.count_query(client, query);
        if let Some(parent) = query.name().parent() {
            self.domains.count(parent.wire());
        }
    }

    /// The reply to a query that was counted when it was forwarded.
    #[inline(never)]
    pub fn count_late_reply(&mut self, reply: &[u8]) {
        if header::rcode(reply) != Rcode::NOERROR
            && let Ok(name) = Message::parse(reply).and_then(|reply| reply.name_at(header::LEN))
        {
            self.count_rcode(name.as_ref(), header::rcode(reply));
        }
    }

    fn count_rcode(&mut self, name: NameRef<'_>, rcode: Rcode) {
        match rcode {
            Rcode::NOERROR => {}
            Rcode::NXDOMAIN => {
                let is_searched = name.parent().is_some_and(|parent| {
                    self.search_domains.iter().any(|domain| parent.is_within(domain.as_ref()))
                });
                self.totals.search_misses += u64::from(is_searched);
            }
            _ => {
                self.totals.failed += 1;
                let (mut key, name) = ([0; 2 + MAX_NAME], name.wire());
                key[..2].copy_from_slice(&rcode.0.to_be_bytes());
                key[2..][..name.len()].copy_from_slice(name);
                self.failures.count(&key[..2 + name.len()]);
            }
        }
    }

    /// Keeps the wait that `answer` ends, if it is among the longest.
    #[inline(never)]
    pub fn note_wait(&mut self, now: Instant, query: &PendingQuery, answer: &Answer) {
        let upstream = match answer {
            Ok(reply) => reply.provenance.upstream,
            Err(ForwardError::Timeout(_) | ForwardError::GaveUp) => None,
            Err(_) => return,
        };
        let (waited, waits) = (query.waited(now), &mut self.totals.waits);
        let position = waits.partition_point(|(longer, ..)| *longer >= waited);
        if position < MAX_SLOW
            && let Some(query) = query.current_query()
            && waits[..position].iter().all(|(_, name, _)| name.as_ref() != query.name())
        {
            waits.retain(|(_, name, _)| name.as_ref() != query.name());
            waits.insert(position, (waited, query.name().to_name(), upstream));
            waits.truncate(MAX_SLOW);
        }
    }
}

impl From<Counts> for Sample {
    fn from(Counts { totals, tables: [clients, names, domains, failures] }: Counts) -> Self {
        fn rows<K>(table: Vec<(Box<[u8]>, u32)>, key: fn(&[u8]) -> Option<K>) -> Vec<(K, u64)> {
            table.iter().filter_map(|(bytes, count)| Some((key(bytes)?, (*count).into()))).collect()
        }
        let slow = totals.waits.into_iter().map(|(waited, name, upstream)| SlowReply {
            name: name.to_string(),
            upstream: upstream.map(|id| id.address().to_string()),
            waited_ms: milliseconds(waited),
        });
        Self {
            queries: totals.queries,
            failed: totals.failed,
            search_misses: totals.search_misses,
            clients: rows(clients, |key| {
                let v4 = <[u8; 4]>::try_from(key).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(key).map(IpAddr::from)).ok()
            }),
            names: rows(names, name_text),
            domains: rows(domains, name_text),
            failures: rows(failures, |key| {
                let (rcode, name) = key.split_first_chunk()?;
                Some((name_text(name)?, Rcode(u16::from_be_bytes(*rcode)).to_string()))
            }),
            slow: slow.collect(),
            ..Self::default()
        }
    }
}

fn name_text(mut wire: &[u8]) -> Option<String> {
    let labels = std::iter::from_fn(|| {
        let (&length, rest) = wire.split_first().filter(|(length, _)| **length > 0)?;
        let (label, rest) = rest.split_at_checked(length.into())?;
        wire = rest;
        Some(label)
    });
    Name::from_labels(labels).ok().map(|name| name.to_string())
}
