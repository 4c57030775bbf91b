//! Sending probes, and matching them with what comes back.

mod probe;
mod schedule;
mod verdicts;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use self::probe::{Probe, Purpose};
use self::schedule::Reservation;
pub use self::verdicts::MAX_VERDICTS;
use super::active_loop::{ActiveLoop, ProbeResult};
use super::report::Reporter;
use super::suspicion::Budget;
use super::{Suspicion, explain};
use crate::dns::wire::{Rcode, build_query};
use crate::upstream::Id;
use crate::upstream::internal_query::{InternalQuery, InternalResult, MonitorOutput};
use crate::upstream::probe_name::{Nonce, longest_probeable};
use crate::upstream::route::verdicts::{LoopScope, Verdict};
use crate::upstream::route::{MemberRef, Route};
use crate::upstream::transport::{Lane, SentIdAndPort};

const TIMEOUT: Duration = Duration::from_secs(2);
/// A probe that timed out still proves a loop if it returns within this time, as from a slow loop.
const LATE_RETURN: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Prober {
    upstreams: HashMap<Id, ProbedUpstream>,
    by_upstream: HashMap<Id, Vec<Id>>,
    schedule: BTreeSet<(Instant, Id)>,
    in_flight: HashMap<Nonce, Probe>,
    /// The probes that have timed out and may still return, and when each is forgotten.
    overdue: HashMap<Nonce, Probe>,
    overdue_until: VecDeque<(Instant, Nonce)>,
    last_loop_id: u32,
    reporter: Reporter,
}

/// The probing state of one upstream of one zone.
struct ProbedUpstream {
    member_ref: MemberRef,
    /// Its entry in the schedule.
    due: Option<Instant>,
    next_sweep: (Instant, Purpose),
    reservation: Reservation,
    last_sweep: Option<Instant>,
    active_loops: Vec<ActiveLoop>,
    echo_sources: Vec<IpAddr>,
    budget: Budget,
    /// The purposes of its probes in flight.
    open: Vec<Purpose>,
}

/// A query with a probe's name, as it reached a `forward` stanza.
pub struct Arrival<'a> {
    pub route: &'a Route,
    /// The stanzas that it would have reached in its listener's other views.
    pub other_views: &'a [Id],
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub id: u16,
    /// How the probe left, if it is ours.
    pub sent_as: Option<SentIdAndPort>,
}

impl Prober {
    pub fn suspect(&mut self, now: Instant, suspicion: &Suspicion, output: &mut MonitorOutput) {
        let Some(watch) = self.upstreams.get_mut(&suspicion.loops) else { return };
        let &Suspicion { qtype, protocol, duplicate_from, .. } = suspicion;
        let (name, purpose) = (suspicion.name.as_ref(), Purpose::Suspicion(duplicate_from));
        // If the loop is known, a probe can only show a new address that queries come back from.
        let is_known =
            watch.active_loops.iter().any(|active| active.verdict.scope.covers(name, qtype))
                && duplicate_from.is_none_or(|source| watch.echo_sources.contains(&source));
        if is_known || watch.open.contains(&purpose) || !watch.budget.take(now, duplicate_from) {
            return;
        }
        let (zone, name) = (watch.member_ref.route.zone.clone(), longest_probeable(name).to_name());
        let is_narrower = name != zone && name.as_ref().is_within(zone.as_ref());
        for suffix in [Some(zone), is_narrower.then_some(name)].into_iter().flatten() {
            self.send(Probe::new(suspicion.loops, suffix, qtype, protocol, purpose), output);
        }
    }

    fn send(&mut self, probe: Probe, output: &mut MonitorOutput) {
        let Some(watch) = self.upstreams.get_mut(&probe.watch) else { return };
        let (nonce, member_ref) = (Nonce::new(&mut output.rng), watch.member_ref.clone());
        let is_whole_zone = probe.suffix == member_ref.route.zone;
        let Some(name) = nonce.name_under(probe.suffix.as_ref(), is_whole_zone) else { return };
        member_ref.route.totals.probes.inc();
        let (query, protocol) = (build_query(name.as_ref(), probe.qtype), probe.protocol);
        output.internal_queries.push_back(InternalQuery {
            nonce,
            member_ref,
            query,
            protocol,
            lane: Lane::Idle,
            timeout: TIMEOUT,
        });
        watch.open.push(probe.purpose);
        self.in_flight.insert(nonce, probe);
    }

    /// Proves a loop, if this is a probe of ours that has re-entered the stanza that sent it. Says
    /// whether it is.
    pub fn on_returned_probe(
        &mut self,
        now: Instant,
        nonce: Nonce,
        arrival: &Arrival<'_>,
        output: &mut MonitorOutput,
    ) -> bool {
        self.forget_overdue(now);
        let is_late = self.overdue.contains_key(&nonce);
        let probes = if is_late { &mut self.overdue } else { &mut self.in_flight };
        let Some(probe) = probes.get_mut(&nonce) else { return false };
        let Some(watch) = self.upstreams.get_mut(&probe.watch) else { return false };
        // The probe comes from another address than the sender's clients, so views may tell them apart.
        let sender = &watch.member_ref.route;
        if !sender.is_same_stanza_and_zone(arrival.route)
            && !arrival.other_views.contains(&sender.limits.stanza)
        {
            return false;
        }
        if std::mem::replace(&mut probe.returned, true) {
            return true;
        }
        let probe = probe.clone();
        let only_type = (!matches!(probe.purpose, Purpose::OtherType(_))).then_some(probe.qtype);
        let verdict = Verdict {
            scope: LoopScope { suffix: probe.suffix.clone(), only_type },
            returned_from: arrival.peer,
            protocol: watch.member_ref.upstream().protocol(probe.protocol),
            cause: explain::cause(watch.member_ref.upstream(), arrival),
            since: now,
        };
        if let (true, Purpose::Heal(id)) = (is_late, probe.purpose) {
            watch
                .active_loops
                .iter_mut()
                .filter(|active| active.id == id)
                .for_each(ActiveLoop::note_late_return);
        }
        let is_new_source = watch.note_echo_source(arrival.peer.ip());
        let is_new_loop = !matches!(probe.purpose, Purpose::Heal(_))
            && self.record_loop(now, &probe, verdict, output);
        if is_new_source || is_new_loop {
            self.publish(probe.watch, output);
        }
        true
    }

    fn forget_overdue(&mut self, now: Instant) {
        while let Some((_, nonce)) = self.overdue_until.pop_front_if(|(until, _)| *until <= now) {
            self.overdue.remove(&nonce);
        }
    }

    pub fn ended(
        &mut self,
        now: Instant,
        nonce: Nonce,
        outcome: &InternalResult,
        output: &mut MonitorOutput,
    ) {
        let Some(probe) = self.in_flight.remove(&nonce) else { return };
        let (id, purpose) = (probe.watch, probe.purpose);
        if outcome.is_err() && !probe.returned {
            self.forget_overdue(now);
            self.overdue.insert(nonce, probe.clone());
            self.overdue_until.push_back((now + LATE_RETURN, nonce));
        }
        let Some(watch) = self.upstreams.get_mut(&id) else { return };
        if let Some(position) = watch.open.iter().position(|open| *open == purpose) {
            watch.open.swap_remove(position);
        }
        let result = match outcome {
            _ if probe.returned => ProbeResult::Returned,
            Ok(Rcode::SERVFAIL) => ProbeResult::Failed,
            Ok(_) => ProbeResult::Clean,
            Err(_) => ProbeResult::Lost,
        };
        match (purpose, result) {
            (Purpose::Heal(active), _) => self.heal(now, id, active, result, output),
            (_, ProbeResult::Failed) if probe.retries > 0 => {
                self.send(Probe { retries: probe.retries - 1, ..probe }, output);
            }
            // If the parent's probe returned, this loop has been replaced by the parent's, and is not found.
            (Purpose::Parent(active), _) => self.try_other_type(id, active, output),
            _ => {}
        }
        let is_widening =
            |purpose: &Purpose| matches!(purpose, Purpose::Parent(_) | Purpose::OtherType(_));
        if self.upstreams.get(&id).is_some_and(|watch| !watch.open.iter().any(is_widening)) {
            self.announce(id);
        }
    }
}
