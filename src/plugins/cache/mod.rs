//! `cache`: answers from stored replies, refreshes them, and falls back on them.

mod entry;
mod hint;
mod lifetime;
mod meters;
mod settings;
mod store;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use hint::{Hint, Intent};
pub use meters::cache_totals;
pub use store::{Half, Store};

use self::entry::{Age, Entry, Kind, Tick};
use self::lifetime::lifetime;
use self::meters::Meters;
use self::settings::{Settings, Stale, StaleMode};
use self::store::Slot;
use super::common::Zones;
use super::forward::{self, LaterStanzas};
use super::{Outcome, Plugin, Request, Setup, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::upstream;
use crate::wire::{Flag, Message, Query, Rcode, RecordType, Section, header, strip_opt};

/// The pause after a refresh that brought back only what we had.
const ECHO_PAUSE: Duration = Duration::from_secs(1);

pub(super) fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let settings = Settings::parse(directive, setup)?;
    let store =
        setup.carried("cache", |_| Store::new(settings.halves.each_ref().map(|it| it.capacity)));
    setup.cache = Some(store.clone());
    // A block may have thousands of zones, and its own need no searching.
    let zones = (settings.zones != setup.zones).then(|| settings.zones.clone().into());
    let meters = setup.places.iter().map(|_| OnceLock::new()).collect();
    setup.add(Cache { store, zones, settings, meters, stanzas: setup.stanzas.clone() });
    Ok(())
}

struct Cache {
    store: Arc<Store>,
    /// `None` if they are the block's.
    zones: Option<Zones>,
    settings: Settings,
    stanzas: LaterStanzas,
    /// By place.
    meters: Box<[OnceLock<Box<Meters>>]>,
}

impl Plugin for Cache {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let query = request.query;
        if !self.applies_to(request) {
            return Step::Next;
        }
        let (meters, now) = (self.meters(request), self.store.tick(request.client.received));
        meters.requests.inc();
        let step = self.store.visit(self.store.slot(query), |entry| {
            let step = match entry.age(now) {
                Age::Fresh { seconds_left } => {
                    self.serve_fresh(entry, seconds_left, query, now, reply)
                }
                Age::Expired { since } => {
                    serve_stale(entry, self.stale(entry, since)?, query, now, reply)
                }
            };
            if let Step::Recalled { refresh } = step {
                meters.hits[Half::from(entry.kind) as usize].inc();
                if refresh {
                    meters.prefetches.inc();
                }
                if matches!(entry.age(now), Age::Expired { .. }) {
                    meters.served_stale.inc();
                }
            }
            Some(step)
        });
        match step {
            Some(Step::Recalled { .. }) => hide_ad(query, reply),
            _ => meters.misses.inc(),
        }
        step.unwrap_or(Step::Next)
    }

    fn on_reply(&self, request: &Request<'_>, outcome: &mut Outcome, reply: &mut Vec<u8>) {
        let query = request.query;
        if self.applies_to(request) && !upstream::is_probe(query.name()) {
            let (slot, now) = (self.store.slot(query), self.store.tick(request.client.now()));
            let is_answered = matches!(outcome, Outcome::Answered);
            let is_sound = is_answered && is_sound(reply);
            if !is_sound && self.fall_back(request, slot, now, reply) {
                *outcome = Outcome::Answered;
            } else if is_answered {
                self.take(request, slot, now, reply);
            }
        }
        if !query.is_signed() {
            hide_ad(query, reply);
        }
    }
}

impl Cache {
    #[inline]
    fn applies_to(&self, request: &Request<'_>) -> bool {
        let (query, name) = (request.query, request.query.name());
        let is_in_zones = match &self.zones {
            Some(zones) => zones.covers(name),
            // Only a rewritten name can be outside the zone that led to the block.
            None => {
                name.is_within(request.place.zone.as_ref())
                    || self.settings.zones.iter().any(|zone| name.is_within(zone.as_ref()))
            }
        };
        is_in_zones
            && !query.is_signed()
            && !query.qtype.is_transfer()
            && header::opcode(query.bytes()) == header::OPCODE_QUERY
    }

    #[inline]
    fn meters(&self, request: &Request<'_>) -> &Meters {
        self.meters[request.place.index].get_or_init(|| {
            let zones: Vec<_> = self.settings.zones.iter().map(ToString::to_string).collect();
            Box::new(Meters::new(&request.place.server, &zones.join(","), &self.store))
        })
    }

    /// The rules for serving an entry that expired so long ago, if it may be served.
    fn stale(&self, entry: &Entry, since: Duration) -> Option<&Stale> {
        self.settings
            .stale
            .as_ref()
            .filter(|stale| since < stale.window && entry.kind != Kind::Error)
    }

    /// The TTL that an entry would be served with now, if it may be served.
    fn ttl_now(&self, entry: &Entry, now: Tick) -> Option<u32> {
        match entry.age(now) {
            Age::Fresh { .. } if self.settings.keep_ttl => Some(entry.ttl),
            Age::Fresh { seconds_left } => Some(seconds_left),
            Age::Expired { since } => self.stale(entry, since).map(|stale| stale.ttl),
        }
    }

    #[inline]
    fn serve_fresh(
        &self,
        entry: &Entry,
        left: u32,
        query: &Query<'_>,
        now: Tick,
        reply: &mut Vec<u8>,
    ) -> Step {
        let is_due = self.settings.prefetch.as_ref().is_some_and(|prefetch| {
            entry.is_popular(now, prefetch.hits, prefetch.gap)
                && u64::from(left) <= (u64::from(entry.ttl) * prefetch.percent).div_ceil(100)
        });
        entry.write(query, if self.settings.keep_ttl { entry.ttl } else { left }, now, reply);
        Step::Recalled { refresh: is_due && entry.begin_refresh(now) }
    }

    /// Replaces a failure with the stored answer, if there is one that may still be served.
    fn fall_back(
        &self,
        request: &Request<'_>,
        slot: Slot<'_>,
        now: Tick,
        reply: &mut Vec<u8>,
    ) -> bool {
        let served = self.store.visit(slot, |entry| {
            let ttl = self.ttl_now(entry, now).filter(|_| entry.kind != Kind::Error);
            let Some(ttl) = ttl else {
                entry.rest(now, Duration::ZERO);
                return None;
            };
            let stale = self
                .settings
                .stale
                .as_ref()
                .filter(|_| matches!(entry.age(now), Age::Expired { .. }));
            entry.write(request.query, ttl, now, reply);
            // A prefetch that fails at once would otherwise be repeated for every hit.
            entry.rest(now, stale.map_or(ECHO_PAUSE, |stale| stale.recheck));
            if stale.is_some_and(|stale| matches!(stale.mode, StaleMode::Verify { .. })) {
                self.meters(request).served_stale.inc();
            }
            Some(())
        });
        served.is_some()
    }

    /// Gives a reply the TTL that a hit would have, and stores it if it may be.
    fn take(&self, request: &Request<'_>, slot: Slot<'_>, now: Tick, reply: &mut Vec<u8>) {
        let query = request.query;
        let Ok(mut message) = Message::parse(reply) else { return };
        let mut lifetime = lifetime(query, &message, &self.settings);
        if !query.same_question(reply) {
            self.meters(request).drops.inc();
        }
        // Such an OPT says something that the client must know, and that no other client may.
        if message.is_signed()
            || message.rcode() != header::rcode(reply)
            || message.edns().is_some_and(|edns| edns.is_scoped_to_subnet())
        {
            lifetime.kind = None;
        } else if message.opt().is_some() {
            let Ok(stripped) = strip_opt(reply).and_then(|()| Message::parse(reply)) else {
                return;
            };
            message = stripped;
        }

        let new =
            lifetime.kind.and_then(|kind| Entry::new(query, &message, kind, lifetime.ttl, now));
        let is_denial =
            matches!(lifetime.kind, Some(Kind::Denial)) || message.rcode() == Rcode::NXDOMAIN;
        let asked = self.store.tick(request.client.received);
        let evicted = self.store.replace(slot, asked, new, |old| {
            let Some(served_ttl) = self.ttl_now(old, now) else { return false };
            let is_outranked =
                self.settings.prefer_positive && is_denial && old.kind == Kind::Success;
            // Storing our own answer as new would keep it alive for as long as a loop lasts.
            let is_echo = lifetime.offered <= served_ttl
                && !self.settings.keep_ttl
                && old.may_be_echoed_by(&message)
                && self.stanzas.get().is_some_and(|stanzas| forward::loops_for(stanzas, request));
            if is_outranked || is_echo {
                old.rest(now, ECHO_PAUSE);
            }
            is_outranked || is_echo
        });
        if let Some(kind) = lifetime.kind.filter(|_| evicted > 0) {
            self.meters(request).evictions[Half::from(kind) as usize].add(evicted as u64);
        }

        if !message.is_signed() {
            let records = message.records().filter(|record| record.rtype != RecordType::OPT);
            let differing: smallvec::SmallVec<[_; 4]> =
                records.filter(|it| it.ttl != lifetime.ttl).collect();
            differing.iter().for_each(|record| record.set_ttl(reply, lifetime.ttl));
        }
    }
}

fn serve_stale(
    entry: &Entry,
    stale: &Stale,
    query: &Query<'_>,
    now: Tick,
    reply: &mut Vec<u8>,
) -> Step {
    match stale.mode {
        StaleMode::Verify { wait } if !entry.is_resting(now) => {
            let is_first = entry.begin_refresh(now);
            wait.map_or(Step::Next, |patience| Step::Verify { patience, refresh: is_first })
        }
        _ => {
            entry.write(query, stale.ttl, now, reply);
            Step::Recalled { refresh: entry.begin_refresh(now) }
        }
    }
}

/// Whether a reply settles its question, so that no stored one should take its place.
fn is_sound(reply: &[u8]) -> bool {
    // `kubernetes` leaves out the answers that would not fit, which is no failure.
    let has_authoritative_answers =
        || header::flag(reply, Flag::Authoritative) && header::count(reply, Section::Answer) > 0;
    (!header::flag(reply, Flag::Truncated) || has_authoritative_answers())
        && matches!(Message::rcode_of(reply), Rcode::NOERROR | Rcode::NXDOMAIN)
}

/// Upstreams are always asked for AD, but only a client that asks for it is shown it (RFC 6840).
#[inline]
fn hide_ad(query: &Query<'_>, reply: &mut [u8]) {
    if !query.dnssec_ok() && !query.flag(Flag::AuthenticData) {
        header::set_flag(reply, Flag::AuthenticData, false);
    }
}
