//! `cache`: answers from stored replies, refreshes them, and falls back on them.

mod explain;
mod handle;
mod metrics;
mod settings;
pub mod transfer;
mod view;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use handle::{CacheHandle, Selection};
pub use metrics::cache_totals;
pub use view::{CacheView, Capture};

use self::metrics::CacheMetrics;
use self::settings::{Settings, Stale, StaleMode};
use super::Setup;
use super::common::stanza::{self, LaterStanzas};
use crate::cache::entry::{Age, Entry, Kind, Standing, Tick};
use crate::cache::lifetime::lifetime;
use crate::cache::store::Slot;
use crate::cache::{Partition, Store};
use crate::chain::{Outcome, Plugin, Request, SetsTerms, Skipping, Step, Terms};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::Zones;
use crate::dns::wire::{
    Flag, Message, Query, Rcode, RecordType, ReplyKind, Section, header, strip_opt_but_errors,
};
use crate::support::metrics::Registry;
use crate::upstream::{self, Provenance, ZoneRoute};

/// The pause after a refresh that has brought nothing better.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);
/// The least time that upstreams get before a last resort is served: RFC 8767's client timer.
const LAST_RESORT_WAIT: Duration = Duration::from_millis(1800);

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let settings = Settings::parse(directive, setup)?;
    let store = setup.reload_state("cache", |_| {
        Store::new(settings.partitions.each_ref().map(|it| it.capacity))
    });
    setup.cache = Some(store.clone());
    setup.settings.cache = Some(Arc::new(CacheHandle {
        block: setup.answers_identity,
        store: store.clone(),
        settings: settings.clone(),
        stanzas: setup.stanzas.clone(),
        overridden: setup.overridden.clone(),
    }));
    // If the zones are the block's own, which may be thousands, block selection has matched them.
    let zones = (settings.zones != setup.zones).then(|| settings.zones.clone().into());
    let metrics = setup.server_zones.iter().map(|_| OnceLock::new()).collect();
    setup.add(Cache {
        registry: setup.metrics.clone(),
        store,
        zones,
        settings,
        metrics,
        stanzas: setup.stanzas.clone(),
    });
    Ok(())
}

struct Cache {
    registry: Registry,
    store: Arc<Store>,
    /// `None` if the cached zones are the block's own.
    zones: Option<Zones>,
    settings: Settings,
    stanzas: LaterStanzas,
    /// By server zone.
    metrics: Box<[OnceLock<Box<CacheMetrics>>]>,
}

impl Plugin for Cache {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let query = request.query;
        if !self.applies_to(request) {
            return Step::Next;
        }
        let (metrics, now) = (self.metrics(request), self.store.tick(request.client.received));
        metrics.requests.inc();
        let found = self.store.visit(self.store.slot(query), |entry| {
            let age = self.current(entry, request)?.age(now);
            let (step, refresh) = match age {
                Age::Fresh { seconds_left } => {
                    self.serve_fresh(entry, seconds_left, request, now, reply)
                }
                // The earlier upstream is healthy, so it must have its full time to answer.
                Age::Expired { .. } if entry.backup().is_some_and(|it| it.is_for_one_query()) => {
                    return None;
                }
                Age::Expired { since } => {
                    let stale = self.settings.stale_rules(entry, since)?;
                    if entry.standing.is_last_resort() && !self.is_known_outage(request) {
                        ask_first(entry, stale, request, now)
                    } else {
                        serve_stale(entry, stale, request, now, reply)
                    }
                }
            };
            if matches!(step, Step::Relay(_)) {
                metrics.hits[Partition::from(entry.kind) as usize].inc();
                if refresh {
                    metrics.prefetches.inc();
                }
                if matches!(age, Age::Expired { .. }) {
                    metrics.served_stale.inc();
                }
                self.explain_served(entry, &age, request, reply);
            }
            Some((step, refresh))
        });
        let (step, refresh) = found.unwrap_or((Step::Next, false));
        match step {
            Step::Relay(_) => hide_ad(query, reply),
            _ => {
                metrics.misses.inc();
                explain::missed(request);
            }
        }
        if refresh { Step::Fork(Box::new(step)) } else { step }
    }

    fn on_reply(&self, request: &Request<'_>, outcome: &mut Outcome, reply: &mut Vec<u8>) {
        let query = request.query;
        if self.applies_to(request) && !upstream::is_probe(query.name()) {
            let (slot, now) = (self.store.slot(query), self.store.tick(request.client.now()));
            let is_answered = matches!(outcome, Outcome::Answered);
            let no_upstream = Provenance::default();
            let provenance = request.provenance.unwrap_or(&no_upstream);
            let is_replaced = if is_answered && is_conclusive(reply) {
                self.note_answer(request, provenance);
                self.prefer_stored(request, provenance, slot, now, reply)
            } else {
                self.fall_back(request, slot, now, reply)
            };
            if is_replaced {
                *outcome = Outcome::Answered;
            } else if is_answered {
                self.store_reply(request, provenance, slot, now, reply);
            }
        }
        if !query.is_signed() {
            hide_ad(query, reply);
        }
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::Depends(self)
    }
}

impl SetsTerms for Cache {
    fn set_terms(&self, request: &Request<'_>, _reply: &[u8], terms: &mut Terms) -> bool {
        terms.keeps_ttl = self.settings.keep_ttl;
        self.applies_to(request)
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
                name.is_within(request.server_zone.zone.as_ref())
                    || self.settings.zones.iter().any(|zone| name.is_within(zone.as_ref()))
            }
        };
        is_in_zones
            && !request.trace.is_some_and(|trace| trace.skips_cache())
            && !query.is_signed()
            && !query.qtype.is_transfer()
            && header::opcode(query.bytes()) == header::OPCODE_QUERY
    }

    #[inline]
    fn metrics(&self, request: &Request<'_>) -> &CacheMetrics {
        self.metrics[request.server_zone.index].get_or_init(|| {
            let zones: Vec<_> = self.settings.zones.iter().map(ToString::to_string).collect();
            Box::new(CacheMetrics::new(
                &self.registry,
                &request.server_zone.server,
                &zones.join(","),
                &self.store,
            ))
        })
    }

    /// The entry, unless it only stood in for upstreams that now answer.
    #[inline]
    fn current<'a>(&self, entry: &'a Entry, request: &Request<'_>) -> Option<&'a Entry> {
        let has_ended = entry.backup().is_some_and(|it| it.has_ended())
            || entry.standing.is_provisional() && self.any_route(request, ZoneRoute::has_answered);
        (!has_ended).then_some(entry)
    }

    /// Whether `test` holds for a route that a query may take.
    #[inline(never)]
    fn any_route(&self, request: &Request<'_>, test: impl Fn(&ZoneRoute) -> bool) -> bool {
        let stanzas = self.stanzas.get().map_or(&[][..], |stanzas| stanzas);
        stanza::reached_by(stanzas, request.query.name())
            .any(|stanza| stanza.with_route(request, &test) == Some(true))
    }

    fn is_known_outage(&self, request: &Request<'_>) -> bool {
        self.any_route(request, ZoneRoute::is_out) && !self.any_route(request, |it| !it.is_out())
    }

    /// Ends the provisional entries of the route that has answered.
    fn note_answer(&self, request: &Request<'_>, provenance: &Provenance) {
        let (Some(_), Some(from), Some(stanzas)) =
            (&self.settings.stale, provenance.upstream, self.stanzas.get())
        else {
            return;
        };
        for stanza in stanza::reached_by(stanzas, request.query.name()) {
            stanza.with_route(request, |route| route.note_answer(from));
        }
    }

    /// The TTL that an entry would be served with now, if it may be served.
    fn ttl_now(&self, entry: &Entry, request: &Request<'_>, now: Tick) -> Option<u32> {
        match self.current(entry, request)?.age(now) {
            Age::Fresh { .. } if self.settings.keep_ttl => Some(entry.ttl),
            Age::Fresh { seconds_left } => Some(seconds_left),
            Age::Expired { since } => self.settings.stale_rules(entry, since).map(|it| it.ttl),
        }
    }

    /// Returns the step, and whether to refresh the entry in the background.
    #[inline]
    fn serve_fresh(
        &self,
        entry: &Entry,
        left: u32,
        request: &Request<'_>,
        now: Tick,
        reply: &mut Vec<u8>,
    ) -> (Step, bool) {
        let is_due = self.settings.prefetch.as_ref().is_some_and(|prefetch| {
            entry.is_popular(now, prefetch.hits, prefetch.gap)
                && u64::from(left) <= (u64::from(entry.ttl) * prefetch.percent).div_ceil(100)
        });
        entry.write(
            request.query,
            request.client.protocol,
            if self.settings.keep_ttl { entry.ttl } else { left },
            now,
            reply,
        );
        (hit(entry), is_due && begin_refresh(entry, request.query, now))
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
            let ttl = self.ttl_now(entry, request, now).filter(|_| entry.kind != Kind::Error);
            match ttl {
                Some(ttl) => self.serve_instead(entry, ttl, request, now, reply),
                None => end_refresh(entry, request.query, now, Duration::ZERO),
            }
            ttl
        });
        served.is_some()
    }

    /// Replaces a conclusive reply with the stored one, if that may still be served and is to be trusted more.
    fn prefer_stored(
        &self,
        request: &Request<'_>,
        provenance: &Provenance,
        slot: Slot<'_>,
        now: Tick,
        reply: &mut Vec<u8>,
    ) -> bool {
        let is_backups = provenance.backup.is_some();
        if !is_backups && !self.settings.prefer_positive {
            return false;
        }
        let kind = Message::parse(reply).map(|reply| reply.kind(request.query.qtype));
        let is_answer = kind == Ok(ReplyKind::Answer);
        let served = self.store.visit(slot, |entry| {
            let ttl = self.ttl_now(entry, request, now).filter(|_| entry.kind == Kind::Answer)?;
            // A backup may deny a private name, and its answer is not needed while the entry is fresh.
            let beats_backup = is_backups
                && entry.backup().is_none()
                && entry.standing != Standing::RestoredBackup
                && (!is_answer || matches!(entry.age(now), Age::Fresh { .. }));
            let is_preferred = self.settings.prefer_positive
                && !is_answer
                && (is_backups || entry.backup().is_none() && !entry.standing.is_last_resort());
            (beats_backup || is_preferred).then(|| {
                self.serve_instead(entry, ttl, request, now, reply);
                // While an upstream is known to be down, asking again costs no client a wait.
                let is_outage = provenance.backup.as_ref().is_some_and(|it| !it.is_for_one_query());
                if is_outage || !entry.is_backing_off(now) {
                    end_refresh(entry, request.query, now, REFRESH_PAUSE);
                }
            })
        });
        served.is_some()
    }

    /// Writes an entry over the reply that its refresh has brought.
    fn serve_instead(
        &self,
        entry: &Entry,
        ttl: u32,
        request: &Request<'_>,
        now: Tick,
        reply: &mut Vec<u8>,
    ) {
        let is_expired = matches!(entry.age(now), Age::Expired { .. });
        let stale = self.settings.stale.as_ref().filter(|_| is_expired);
        entry.write(request.query, request.client.protocol, ttl, now, reply);
        self.explain_served(entry, &entry.age(now), request, reply);
        // A prefetch that fails at once would otherwise be repeated for every hit.
        end_refresh(entry, request.query, now, stale.map_or(REFRESH_PAUSE, |stale| stale.recheck));
        let is_verified = stale.is_some_and(|stale| matches!(stale.mode, StaleMode::Verify { .. }));
        if is_verified || entry.standing.is_last_resort() {
            self.metrics(request).served_stale.inc();
        }
    }

    /// Gives a reply the TTL that a hit would have, and stores it if it may be.
    fn store_reply(
        &self,
        request: &Request<'_>,
        provenance: &Provenance,
        slot: Slot<'_>,
        now: Tick,
        reply: &mut Vec<u8>,
    ) {
        let query = request.query;
        let Ok(mut message) = Message::parse(reply) else { return };
        let mut lifetime = lifetime(
            query,
            &message,
            provenance,
            &self.settings.partitions,
            self.settings.servfail,
        );
        if !query.same_question(reply) {
            self.metrics(request).drops.inc();
        }
        // A signature, an extended code or a subnet scope is for this client alone: store nothing.
        if message.is_signed()
            || message.rcode() != header::rcode(reply)
            || message.edns().is_some_and(|edns| edns.is_scoped_to_subnet())
        {
            lifetime.kind = None;
        } else if message.opt().is_some() {
            let Ok(stripped) = strip_opt_but_errors(reply).and_then(|()| Message::parse(reply))
            else {
                return;
            };
            message = stripped;
        }

        if wants_recursion(query) {
            let new = Entry::new(query, &message, &lifetime, provenance, now);
            let received = request.client.received;
            let asked = self.store.tick(provenance.asked.map_or(received, |it| it.min(received)));
            // Storing our own answer as new would keep it alive for as long as a loop lasts.
            let evicted = self.store.replace(slot, asked, new, |old| {
                let is_echo = self
                    .ttl_now(old, request, now)
                    .is_some_and(|served| lifetime.offered <= served)
                    && !self.settings.keep_ttl
                    && old.may_be_echoed_by(&message)
                    && self
                        .stanzas
                        .get()
                        .is_some_and(|stanzas| stanza::loops_for(stanzas, request));
                if is_echo {
                    old.back_off(now, REFRESH_PAUSE);
                }
                is_echo
            });
            if let Some(kind) = lifetime.kind.filter(|_| evicted > 0) {
                self.metrics(request).evictions[Partition::from(kind) as usize].add(evicted as u64);
            }
        }

        if !message.is_signed() {
            let records = message.records().filter(|record| record.rtype != RecordType::OPT);
            let differing: smallvec::SmallVec<[_; 4]> =
                records.filter(|it| it.ttl != lifetime.ttl).collect();
            differing.iter().for_each(|record| record.set_ttl(reply, lifetime.ttl));
        }
    }
}

/// Returns the step, and whether to refresh the entry in the background.
fn serve_stale(
    entry: &Entry,
    stale: &Stale,
    request: &Request<'_>,
    now: Tick,
    reply: &mut Vec<u8>,
) -> (Step, bool) {
    match stale.mode {
        StaleMode::Verify { wait } if !entry.is_backing_off(now) => {
            let is_first = begin_refresh(entry, request.query, now);
            wait.map_or((Step::Next, false), |wait| (Step::NextWithin(wait), is_first))
        }
        _ => {
            entry.write(request.query, request.client.protocol, stale.ttl, now, reply);
            (hit(entry), begin_refresh(entry, request.query, now))
        }
    }
}

/// Gives upstreams their chance before a last resort, whatever the mode and however lately they failed.
fn ask_first(entry: &Entry, stale: &Stale, request: &Request<'_>, now: Tick) -> (Step, bool) {
    let wait = match stale.mode {
        StaleMode::Verify { wait: None } => return (Step::Next, false),
        StaleMode::Verify { wait: Some(wait) } => wait.max(LAST_RESORT_WAIT),
        StaleMode::Immediate => LAST_RESORT_WAIT,
    };
    (Step::NextWithin(wait), begin_refresh(entry, request.query, now))
}

#[inline]
fn hit(entry: &Entry) -> Step {
    let (backup, upstream) = (entry.backup().cloned(), entry.upstream());
    Step::Relay(Provenance { backup, upstream, ..Provenance::default() })
}

/// Without RD, an upstream may refuse, or tell only what it has cached. So such a query reads the
/// cache, but changes nothing in it.
#[inline]
fn wants_recursion(query: &Query<'_>) -> bool {
    query.flag(Flag::RecursionDesired)
}

fn begin_refresh(entry: &Entry, query: &Query<'_>, now: Tick) -> bool {
    wants_recursion(query) && entry.begin_refresh(now)
}

fn end_refresh(entry: &Entry, query: &Query<'_>, now: Tick, pause: Duration) {
    if wants_recursion(query) {
        entry.back_off(now, pause);
    }
}

/// Whether a reply settles its question, so that no stored one should take its place.
fn is_conclusive(reply: &[u8]) -> bool {
    // `kubernetes` leaves out the answers that would not fit, which is no failure.
    let has_authoritative_answers =
        || header::flag(reply, Flag::Authoritative) && header::count(reply, Section::Answer) > 0;
    (!header::flag(reply, Flag::Truncated) || has_authoritative_answers())
        && matches!(Message::rcode_of(reply), Rcode::NOERROR | Rcode::NXDOMAIN)
        && (header::count(reply, Section::Answer) > 0
            || !Message::parse(reply).is_ok_and(|it| it.is_lame()))
}

/// Upstreams are always asked for AD, but only a client that asks for it is shown it (RFC 6840).
#[inline]
fn hide_ad(query: &Query<'_>, reply: &mut [u8]) {
    if !query.dnssec_ok() && !query.flag(Flag::AuthenticData) {
        header::set_flag(reply, Flag::AuthenticData, false);
    }
}
