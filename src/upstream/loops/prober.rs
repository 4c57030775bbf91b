//! Sending probes, and turning those that come back into verdicts.
//!
//! A verdict starts as narrow as its proof: one suffix, one type. It then grows by further proof
//! alone, a label at a time towards the zone, and last to every type.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::RngExt;

use super::active_loop::{ActiveLoop, Next, ProbeResult};
use super::report::Reporter;
use super::suspicion::Budget;
use super::{Suspicion, explain};
use crate::dns::wire::{Name, Protocol, Rcode, RecordType, build_query};
use crate::upstream::Id;
use crate::upstream::internal_query::{InternalQuery, InternalResult, MonitorOutput};
use crate::upstream::probe_name::{Nonce, longest_probeable};
use crate::upstream::route::verdicts::{Findings, LoopScope, Verdict};
use crate::upstream::route::{MemberRef, Role, Route};
use crate::upstream::transport::{Lane, SentIdAndPort};

const TIMEOUT: Duration = Duration::from_secs(2);
/// A probe that timed out still proves a loop if it returns within this time, as from a slow loop.
const LATE_RETURN: Duration = Duration::from_secs(8);
const ROUTINE_INTERVAL: Duration = Duration::from_secs(15);
const ROUTINE_JITTER_MS: u64 = 3000;
/// However often the configuration changes, an upstream is probed for it no more often than this.
const CHANGE_INTERVAL: Duration = Duration::from_secs(1);
/// With thousands of zones, first probes leave this many at a time.
const STAGGER: (usize, Duration) = (64, Duration::from_millis(50));
/// How long a probe of a whole zone (a sweep) may wait under `max_qps`. A routine sweep does not
/// wait at all. A sweep that finds no room tries again later.
const FIRST_SWEEP_QUEUE: Duration = Duration::from_secs(2);
const CHANGE_SWEEP_QUEUE: Duration = Duration::from_secs(1);
/// A probe may circle among replicas and miss us, which shows as SERVFAIL.
const RETRIES: u8 = 2;
/// The most verdicts for one upstream of one zone. A loop of the whole zone is always recorded.
pub const MAX_VERDICTS: usize = 32;
const MAX_ECHO_SOURCES: usize = 64;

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

/// Whether the next sweep has reserved room under `max_qps`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reservation {
    NotAsked,
    Refused,
    Booked,
}

#[derive(Clone)]
struct Probe {
    watch: Id,
    suffix: Name,
    qtype: RecordType,
    protocol: Protocol,
    purpose: Purpose,
    retries: u8,
    returned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Change,
    Routine,
    Suspicion(Option<IpAddr>),
    /// Tests whether the parent of this loop's suffix loops too.
    Parent(u32),
    /// Tests whether another query type loops too.
    OtherType(u32),
    Heal(u32),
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
    pub fn watch(&mut self, now: Instant, routes: &[Arc<Route>]) {
        let mut old = std::mem::take(&mut self.upstreams);
        self.schedule.clear();
        self.by_upstream.clear();
        let member_refs = routes.iter().flat_map(|route| {
            (0..route.members.len()).map(|index| MemberRef { route: route.clone(), index })
        });
        for (position, member_ref) in member_refs.enumerate() {
            let id = member_ref.member().loops.id;
            self.by_upstream.entry(member_ref.upstream().id).or_default().push(id);
            let watch = match old.remove(&id) {
                Some(known) => ProbedUpstream { member_ref, due: None, ..known },
                None => ProbedUpstream::new(member_ref, now),
            };
            self.upstreams.insert(id, watch);
            self.sweep_soon(id, now + STAGGER.1 * (position / STAGGER.0) as u32);
        }
        for watch in old.into_values() {
            for active in watch.active_loops.iter().filter(|active| active.announced) {
                self.reporter.ended(&watch.member_ref, &active.verdict, "is no longer in use");
            }
            watch.member_ref.member().loops.publish(Findings::default());
        }
    }

    pub fn probe_soon(&mut self, now: Instant, upstream: Id) {
        let upstreams = self.by_upstream.get(&upstream).cloned().unwrap_or_default();
        for (position, id) in upstreams.into_iter().enumerate() {
            self.sweep_soon(id, now + STAGGER.1 * (position / STAGGER.0) as u32);
        }
    }

    fn sweep_soon(&mut self, id: Id, earliest: Instant) {
        let Some(watch) = self.upstreams.get_mut(&id) else { return };
        let allowed = watch.last_sweep.map_or(earliest, |last| last + CHANGE_INTERVAL);
        let at = if watch.reservation == Reservation::Booked {
            watch.next_sweep.0
        } else {
            allowed.max(earliest)
        };
        watch.next_sweep = (at, Purpose::Change);
        self.reschedule(id);
    }

    fn reschedule(&mut self, id: Id) {
        let Some(watch) = self.upstreams.get_mut(&id) else { return };
        let due = watch
            .active_loops
            .iter()
            .filter_map(ActiveLoop::due)
            .fold(watch.next_sweep.0, Instant::min);
        if let Some(old) = watch.due.replace(due) {
            self.schedule.remove(&(old, id));
        }
        self.schedule.insert((due, id));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.schedule.first().map(|(at, _)| *at)
    }

    pub fn on_time(&mut self, now: Instant, output: &mut MonitorOutput) {
        while let Some(&(at, id)) = self.schedule.first()
            && at <= now
        {
            self.schedule.pop_first();
            let Some(watch) = self.upstreams.get_mut(&id) else { continue };
            for probe in watch.due_probes(now, output) {
                if matches!(probe.purpose, Purpose::Heal(_)) {
                    self.announce(id);
                }
                self.send(probe, output);
            }
            self.reschedule(id);
        }
    }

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

    /// Records a verdict, unless it adds nothing or there is no room, and sets about widening it.
    fn record_loop(
        &mut self,
        now: Instant,
        probe: &Probe,
        verdict: Verdict,
        output: &mut MonitorOutput,
    ) -> bool {
        let Some(watch) = self.upstreams.get_mut(&probe.watch) else { return false };
        let scope = verdict.scope.clone();
        if watch.active_loops.iter().any(|active| active.verdict.scope.includes(&scope)) {
            return false;
        }
        let proved_type = match probe.purpose {
            Purpose::OtherType(active) => {
                watch.active(active).map_or(probe.qtype, |active| active.proved_type)
            }
            _ => probe.qtype,
        };
        for active in
            watch.active_loops.extract_if(.., |active| scope.includes(&active.verdict.scope))
        {
            if active.announced {
                self.reporter.retire(&watch.member_ref, &active.verdict);
            }
        }
        let route = watch.member_ref.route.clone();
        let parent = scope.suffix.as_ref().parent().filter(|_| scope.suffix != route.zone);
        let has_room = watch.active_loops.len() < MAX_VERDICTS + usize::from(parent.is_none());
        self.last_loop_id = self.last_loop_id.wrapping_add(1);
        let active = self.last_loop_id;
        if has_room {
            watch.active_loops.push(ActiveLoop::new(active, verdict, proved_type, now));
        } else {
            self.reporter.overflowed(now, &watch.member_ref);
        }

        // Widening goes on even without room: a wider verdict replaces those under it.
        if let Some(parent) = parent.filter(|_| scope.only_type.is_some()) {
            let (suffix, purpose) = (parent.to_name(), Purpose::Parent(active));
            self.send(
                Probe::new(probe.watch, suffix, probe.qtype, probe.protocol, purpose),
                output,
            );
        } else if scope.only_type.is_some() {
            self.try_other_type(probe.watch, active, output);
        }
        if has_room {
            self.wake_backups(now, &route, probe.watch);
        }
        self.reschedule(probe.watch);
        has_room
    }

    fn try_other_type(&mut self, id: Id, active: u32, output: &mut MonitorOutput) {
        let Some(active) = self.upstreams.get_mut(&id).and_then(|watch| watch.active(active))
        else {
            return;
        };
        let other =
            if active.proved_type == RecordType::A { RecordType::TXT } else { RecordType::A };
        let probe =
            Probe { qtype: other, ..Probe::of_loop(id, active, Purpose::OtherType(active.id)) };
        self.send(probe, output);
    }

    fn wake_backups(&mut self, now: Instant, route: &Route, looping: Id) {
        for member in &route.members {
            if matches!(member.role, Role::BehindStub { stub } if route.members[stub].loops.id == looping)
            {
                self.sweep_soon(member.loops.id, now);
            }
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

    fn heal(
        &mut self,
        now: Instant,
        id: Id,
        active: u32,
        result: ProbeResult,
        output: &mut MonitorOutput,
    ) {
        let Some(watch) = self.upstreams.get_mut(&id) else { return };
        let Some(position) = watch.active_loops.iter().position(|found| found.id == active) else {
            return;
        };
        match watch.active_loops[position].probe_ended(result) {
            Next::Wait => {}
            Next::Probe(count) => {
                let probe =
                    Probe::of_loop(id, &watch.active_loops[position], Purpose::Heal(active));
                (0..count).for_each(|_| self.send(probe.clone(), output));
            }
            Next::Healed => {
                let active = watch.active_loops.remove(position);
                self.reporter.ended(&watch.member_ref, &active.verdict, "no longer loops");
                watch.member_ref.member().loops.recoveries.add();
                if watch.active_loops.is_empty() {
                    watch.echo_sources.clear();
                }
                watch.next_sweep = (now + ROUTINE_INTERVAL, Purpose::Routine);
                watch.reservation = Reservation::NotAsked;
                self.publish(id, output);
            }
        }
        self.reschedule(id);
    }

    /// Logs and counts the verdicts that have stopped growing, so that each loop is reported once.
    fn announce(&mut self, id: Id) {
        let Some(watch) = self.upstreams.get_mut(&id) else { return };
        for active in watch.active_loops.iter_mut().filter(|active| !active.announced) {
            active.announced = true;
            self.reporter.began(&watch.member_ref, &active.verdict);
        }
    }

    fn publish(&self, id: Id, output: &mut MonitorOutput) {
        let Some(watch) = self.upstreams.get(&id) else { return };
        let verdicts = watch.active_loops.iter().map(|active| active.verdict.clone()).collect();
        let echo_sources = watch.echo_sources.clone();
        watch.member_ref.member().loops.publish(Findings { verdicts, echo_sources });
        output.has_changes = true;
    }
}

impl ProbedUpstream {
    fn new(member_ref: MemberRef, now: Instant) -> Self {
        Self {
            member_ref,
            due: None,
            next_sweep: (now, Purpose::Change),
            reservation: Reservation::NotAsked,
            last_sweep: None,
            active_loops: Vec::new(),
            echo_sources: Vec::new(),
            budget: Budget::default(),
            open: Vec::new(),
        }
    }

    fn active(&self, id: u32) -> Option<&ActiveLoop> {
        self.active_loops.iter().find(|active| active.id == id)
    }

    fn due_probes(&mut self, now: Instant, output: &mut MonitorOutput) -> Vec<Probe> {
        let id = self.member_ref.member().loops.id;
        let mut probes = Vec::new();
        for active in &mut self.active_loops {
            if active.begin_round(now) {
                probes.push(Probe::of_loop(id, active, Purpose::Heal(active.id)));
            }
        }
        if self.next_sweep.0 <= now {
            probes.extend(self.sweep(now, output));
        }
        probes
    }

    /// The probe of the whole zone, if one is needed and `max_qps` has room for it now.
    fn sweep(&mut self, now: Instant, output: &mut MonitorOutput) -> Option<Probe> {
        let (route, member, purpose) =
            (&self.member_ref.route, self.member_ref.member(), self.next_sweep.1);
        let is_needed =
            route.is_active(member) && !member.loops.covers(route.zone.as_ref(), RecordType::A);
        let jitter = Duration::from_millis(output.rng.random_range(0..ROUTINE_JITTER_MS));
        let is_routine = purpose == Purpose::Routine;
        let before = std::mem::replace(&mut self.reservation, Reservation::NotAsked);
        if before != Reservation::Booked && is_needed {
            let max_wait = match self.last_sweep {
                None => FIRST_SWEEP_QUEUE,
                Some(_) if is_routine => Duration::ZERO,
                Some(_) => CHANGE_SWEEP_QUEUE,
            };
            let reservation = route.limits.sweep_turn(now, max_wait);
            if reservation != Some(now) {
                let is_slow = is_routine || before == Reservation::Refused;
                let pause = if is_slow { ROUTINE_INTERVAL } else { CHANGE_INTERVAL };
                self.next_sweep.0 = reservation.unwrap_or(now + pause + jitter);
                self.reservation =
                    if reservation.is_some() { Reservation::Booked } else { Reservation::Refused };
                return None;
            }
        }
        self.next_sweep = (now + ROUTINE_INTERVAL + jitter, Purpose::Routine);
        is_needed.then(|| {
            self.last_sweep = Some(now);
            let protocol = route.options.protocol(Protocol::Udp);
            Probe::new(member.loops.id, route.zone.clone(), RecordType::A, protocol, purpose)
        })
    }

    /// Records an address that queries come back from. Says whether it is a new one.
    fn note_echo_source(&mut self, source: IpAddr) -> bool {
        if self.echo_sources.contains(&source) {
            return false;
        }
        if self.echo_sources.len() == MAX_ECHO_SOURCES {
            self.echo_sources.remove(0);
        }
        self.echo_sources.push(source);
        true
    }
}

impl Probe {
    fn new(
        watch: Id,
        suffix: Name,
        qtype: RecordType,
        protocol: Protocol,
        purpose: Purpose,
    ) -> Self {
        let is_repeated_anyway = matches!(purpose, Purpose::Routine | Purpose::Heal(_));
        let retries = if is_repeated_anyway { 0 } else { RETRIES };
        Self { watch, suffix, qtype, protocol, purpose, retries, returned: false }
    }

    /// A probe like the one that proved a loop.
    fn of_loop(watch: Id, active: &ActiveLoop, purpose: Purpose) -> Self {
        let Verdict { scope, protocol, .. } = &active.verdict;
        Self::new(watch, scope.suffix.clone(), active.proved_type, *protocol, purpose)
    }
}
