//! The copies of cache entries that the program answers from.
//!
//! An entry is copied under its shard's read lock, and its copies are removed under the write lock.
//! So no copy outlives its entry. This file's lock is always taken after a shard's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use aya::maps::{self, MapData};
use parking_lot::Mutex;

use super::clock::Clock;
use super::layout::{self, EntryKey, EntryValue, ListenerId, MAX_ENTRIES, SetId, entry_key};
use super::prefixes::{Prefixes, Rule, allowed_by};
use crate::cache::entry::{Age, Entry, Kind, Standing, Variant};
use crate::cache::store::Watcher;
use crate::chain::{ClientRule, Request, Terms};
use crate::dns::wire::{Flag, Message, Query, SAFE_UDP_SIZE, header};

/// A full map loses this many of its oldest entries. Those still in demand come straight back.
const EVICTED_AT_ONCE: usize = MAX_ENTRIES / 8;
const MAX_CLIENT_SETS: usize = 256;

pub struct Mirror {
    clock: Clock,
    prefixes: Arc<Mutex<Prefixes>>,
    copies: Mutex<Copies>,
}

struct Copies {
    map: maps::HashMap<MapData, EntryKey, EntryValue>,
    /// A question has a copy for each listener that it is asked on.
    by_question: HashMap<Question, Vec<Copy>>,
    len: usize,
    last_serial: u64,
    /// By [`SetId::Clients`].
    client_sets: Vec<AllowedClients>,
}

struct AllowedClients {
    rules: Vec<ClientRule>,
    /// The rules as they were last given to the kernel.
    given: Vec<Rule>,
    /// Whether it had room for them.
    fits: bool,
}

impl AllowedClients {
    fn update(&mut self, position: usize, prefixes: &Mutex<Prefixes>) {
        let latest = Vec::from_iter(self.rules.iter().map(Rule::now));
        if latest != self.given {
            let id = SetId::Clients(position as u16);
            self.fits = prefixes.lock().set(id, allowed_by(&latest)).is_ok();
            self.given = latest;
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Question(Box<[u8]>, Variant);

struct Copy {
    listener: ListenerId,
    serial: u64,
    expires: Instant,
    clients: Option<SetId>,
}

/// Where an entry is to be served.
#[derive(Clone, Copy)]
pub struct Place {
    pub listener: ListenerId,
    pub group: u16,
}

impl Question {
    fn of(entry: &Entry) -> Option<Self> {
        let end = Message::parse(entry.reply()).ok()?.question_end();
        Some(Self(entry.reply().get(header::LEN..end)?.into(), entry.variant))
    }

    fn key(&self, listener: ListenerId) -> EntryKey {
        entry_key(&self.0, self.1, listener)
    }
}

impl Mirror {
    pub fn new(
        map: maps::HashMap<MapData, EntryKey, EntryValue>,
        prefixes: Arc<Mutex<Prefixes>>,
        clock: Clock,
    ) -> Self {
        let (by_question, len, last_serial, client_sets) = Default::default();
        let copies = Copies { map, by_question, len, last_serial, client_sets };
        Self { clock, prefixes, copies: copies.into() }
    }

    pub fn len(&self) -> usize {
        self.copies.lock().len
    }

    /// Copies the entry that `request` has hit, if its block lets a hit on it skip the chain.
    pub fn offer(&self, block: &crate::chain::Block, request: &Request<'_>, place: Place) {
        let Some(store) = &block.cache else { return };
        store.visit(store.slot(request.query), |entry| {
            // If the query came first, it was the miss that stored the entry.
            let was_hit = entry.stored < store.tick(request.client.received);
            let is_fresh = matches!(entry.age(store.tick(Instant::now())), Age::Fresh { .. });
            // A backup's answer ends at a moment that nothing announces.
            let is_plain = entry.standing == Standing::Normal && entry.backup().is_none();
            // A hit on a stored failure gets an extended error, which the program does not add.
            if !(was_hit && is_fresh && is_plain) || entry.kind == Kind::Error {
                return None;
            }
            let reply = template(entry, request.query);
            let terms = block.terms_of_skipping(request, &reply)?;
            let max_udp_size = block.options.udp_size.unwrap_or(SAFE_UDP_SIZE);
            self.copy(entry, &reply, &terms, store.expiry(entry), max_udp_size, place)
        });
    }

    fn copy(
        &self,
        entry: &Entry,
        reply: &[u8],
        terms: &Terms,
        expires: Instant,
        max_udp_size: u16,
        place: Place,
    ) -> Option<()> {
        // A stored OPT holds extended errors, which the program does not fit to a client.
        let message = Message::parse(reply).ok().filter(|it| it.opt().is_none())?;
        let ttl_offsets: Vec<_> = message.records().map(|record| record.ttl_offset()).collect();
        let (question, copies) = (Question::of(entry)?, &mut *self.copies.lock());
        let clients = match terms.clients.iter().all(|rule| rule.allows) {
            true => None,
            false => Some(copies.client_set(&terms.clients, &self.prefixes)?),
        };
        let is_this = |copy: &Copy| copy.listener == place.listener;
        let held =
            copies.by_question.get(&question).and_then(|all| all.iter().find(|it| is_this(it)));
        match held {
            Some(copy) if copy.clients == clients => return None,
            None if copies.len == MAX_ENTRIES => return None,
            _ => {}
        }
        let serial = copies.last_serial + 1;
        let value = layout::Entry {
            expires: self.clock.to_kernel(expires),
            kept_ttl: terms.keeps_ttl.then_some(entry.ttl),
            clients,
            max_udp_size,
            group: place.group,
            reply,
            ttl_offsets: &ttl_offsets,
            shuffled: &terms.shuffled,
        };
        copies.map.insert(question.key(place.listener), value.value(serial)?, 0).ok()?;
        entry.watch();
        let all = copies.by_question.entry(question).or_default();
        copies.len -= all.extract_if(.., |it| is_this(it)).count();
        all.push(Copy { listener: place.listener, serial, expires, clients });
        (copies.len, copies.last_serial) = (copies.len + 1, serial);
        Some(())
    }

    /// Follows the networks of `acl`'s `attached`.
    pub fn update_clients(&self) {
        for (position, allowed) in self.copies.lock().client_sets.iter_mut().enumerate() {
            allowed.update(position, &self.prefixes);
        }
    }

    /// Frees the memory of expired copies, which the program already ignores, and makes room.
    pub fn sweep(&self, now: Instant) {
        let mut copies = self.copies.lock();
        if copies.client_sets.len() == MAX_CLIENT_SETS {
            drop(copies);
            return self.clear();
        }
        copies.retain(|copy| copy.expires > now);
        if copies.len == MAX_ENTRIES {
            let mut serials: Vec<_> =
                copies.by_question.values().flatten().map(|copy| copy.serial).collect();
            let oldest_kept = *serials.select_nth_unstable(EVICTED_AT_ONCE).1;
            copies.retain(|copy| copy.serial >= oldest_kept);
        }
    }

    pub fn clear(&self) {
        let mut copies = self.copies.lock();
        copies.retain(|_| false);
        copies.client_sets.clear();
        self.prefixes.lock().retain(|id| !matches!(id, SetId::Clients(_)));
    }
}

impl Watcher for Mirror {
    fn on_removed(&self, entry: &Entry) {
        let (Some(question), copies) = (Question::of(entry), &mut *self.copies.lock()) else {
            return;
        };
        for copy in copies.by_question.remove(&question).unwrap_or_default() {
            // Removal fails only for a key that is not there.
            let _ = copies.map.remove(&question.key(copy.listener));
            copies.len -= 1;
        }
    }
}

impl Copies {
    fn retain(&mut self, keeps: impl Fn(&Copy) -> bool) {
        self.by_question.retain(|question, all| {
            for copy in all.extract_if(.., |copy| !keeps(copy)) {
                let _ = self.map.remove(&question.key(copy.listener));
                self.len -= 1;
            }
            !all.is_empty()
        });
    }

    fn client_set(&mut self, rules: &[ClientRule], prefixes: &Mutex<Prefixes>) -> Option<SetId> {
        let known = self.client_sets.iter().position(|known| known.rules == rules);
        let position = known.unwrap_or(self.client_sets.len());
        if known.is_none() && position < MAX_CLIENT_SETS {
            let rules = rules.to_vec();
            self.client_sets.push(AllowedClients { rules, given: Vec::new(), fits: false });
        }
        let allowed = self.client_sets.get_mut(position)?;
        allowed.update(position, prefixes);
        allowed.fits.then_some(SetId::Clients(position as u16))
    }
}

/// The entry's reply, with the flags that are the same for every query that the program takes.
fn template(entry: &Entry, query: &Query<'_>) -> Vec<u8> {
    let mut reply = entry.reply().to_vec();
    header::set_flag(&mut reply, Flag::RecursionDesired, true);
    header::set_flag(&mut reply, Flag::CheckingDisabled, query.flag(Flag::CheckingDisabled));
    reply
}
