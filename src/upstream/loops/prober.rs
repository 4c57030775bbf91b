//! Sending probes, and turning those that come back into verdicts.
//!
//! A verdict starts as narrow as its proof: one suffix, one type. It then grows by further proof
//! alone, a label at a time towards the zone, and last to every type.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::RngExt;

use super::active_loop::{Case, Fate, Next};
use super::report::Reporter;
use super::suspicion::Budget;
use super::{Suspicion, explain};
use crate::dns::wire::{Name, Protocol, Rcode, RecordType, build_query};
use crate::upstream::internal_query::{Desk, Ending, Errand};
use crate::upstream::probe_name::{Nonce, longest_probeable};
use crate::upstream::route::verdicts::{Extent, Findings, Verdict};
use crate::upstream::route::{Role, Route, Seat};
use crate::upstream::transport::{Lane, SentIdAndPort};
use crate::upstream::{Id, metrics};

const TIMEOUT: Duration = Duration::from_secs(2);
/// How much longer a probe that drew no reply is proof if it returns, as it does from a slow loop.
const LATE_RETURN: Duration = Duration::from_secs(8);
const ROUTINE_INTERVAL: Duration = Duration::from_secs(15);
const ROUTINE_JITTER_MS: u64 = 3000;
/// However often the configuration changes, an upstream is probed for it no more often than this.
const CHANGE_INTERVAL: Duration = Duration::from_secs(1);
/// With thousands of zones, first probes leave this many at a time.
const STAGGER: (usize, Duration) = (64, Duration::from_millis(50));
/// How long a sweep may wait for its turn under `max_qps`, which ranks them: a routine one may not
/// wait at all. One that gets no turn tries again later.
const FIRST_SWEEP_QUEUE: Duration = Duration::from_secs(2);
const CHANGE_SWEEP_QUEUE: Duration = Duration::from_secs(1);
/// A probe may circle among replicas and miss us, which shows as SERVFAIL.
const RETRIES: u8 = 2;
/// For one upstream of one zone. A loop of the whole zone is always recorded.
pub const MAX_VERDICTS: usize = 32;
const MAX_ECHO_SOURCES: usize = 64;

#[derive(Default)]
pub struct Prober {
    watches: HashMap<Id, Watch>,
    by_upstream: HashMap<Id, Vec<Id>>,
    schedule: BTreeSet<(Instant, Id)>,
    in_flight: HashMap<Nonce, Probe>,
    /// The probes that have timed out and may still return, and when each is forgotten.
    overdue: HashMap<Nonce, Probe>,
    overdue_until: VecDeque<(Instant, Nonce)>,
    last_case: u32,
    reporter: Reporter,
}

/// One upstream of one zone.
struct Watch {
    seat: Seat,
    /// Its entry in the schedule.
    due: Option<Instant>,
    next_sweep: (Instant, Purpose),
    turn: Turn,
    last_sweep: Option<Instant>,
    cases: Vec<Case>,
    echo_sources: Vec<IpAddr>,
    budget: Budget,
    /// The purposes of its probes in flight.
    open: Vec<Purpose>,
}

/// How the next sweep stands under `max_qps`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Unasked,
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
    /// Does the parent of this case's suffix loop too?
    Parent(u32),
    /// Does another type?
    OtherType(u32),
    Heal(u32),
}

/// A query with a probe's name, as it reached a `forward` stanza.
pub struct Arrival<'a> {
    pub route: &'a Route,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub id: u16,
    /// How the probe left, if it is ours.
    pub sent_as: Option<SentIdAndPort>,
}

impl Prober {
    pub fn watch(&mut self, now: Instant, routes: &[Arc<Route>]) {
        let mut old = std::mem::take(&mut self.watches);
        self.schedule.clear();
        self.by_upstream.clear();
        let seats = routes.iter().flat_map(|route| {
            (0..route.members.len()).map(|index| Seat { route: route.clone(), index })
        });
        for (position, seat) in seats.enumerate() {
            let id = seat.member().loops.id;
            self.by_upstream.entry(seat.upstream().id).or_default().push(id);
            let watch = match old.remove(&id) {
                Some(known) => Watch { seat, due: None, ..known },
                None => Watch::new(seat, now),
            };
            self.watches.insert(id, watch);
            self.sweep_soon(id, now + STAGGER.1 * (position / STAGGER.0) as u32);
        }
        for watch in old.into_values() {
            for case in watch.cases.iter().filter(|case| case.announced) {
                self.reporter.ended(&watch.seat, &case.verdict, "is no longer in use");
            }
            watch.seat.member().loops.publish(Findings::default());
        }
    }

    pub fn probe_soon(&mut self, now: Instant, upstream: Id) {
        let watches = self.by_upstream.get(&upstream).cloned().unwrap_or_default();
        for (position, id) in watches.into_iter().enumerate() {
            self.sweep_soon(id, now + STAGGER.1 * (position / STAGGER.0) as u32);
        }
    }

    fn sweep_soon(&mut self, id: Id, earliest: Instant) {
        let Some(watch) = self.watches.get_mut(&id) else { return };
        let allowed = watch.last_sweep.map_or(earliest, |last| last + CHANGE_INTERVAL);
        let at =
            if watch.turn == Turn::Booked { watch.next_sweep.0 } else { allowed.max(earliest) };
        watch.next_sweep = (at, Purpose::Change);
        self.reschedule(id);
    }

    fn reschedule(&mut self, id: Id) {
        let Some(watch) = self.watches.get_mut(&id) else { return };
        let due = watch.cases.iter().filter_map(Case::due).fold(watch.next_sweep.0, Instant::min);
        if let Some(old) = watch.due.replace(due) {
            self.schedule.remove(&(old, id));
        }
        self.schedule.insert((due, id));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.schedule.first().map(|(at, _)| *at)
    }

    pub fn on_time(&mut self, now: Instant, desk: &mut Desk) {
        while let Some(&(at, id)) = self.schedule.first()
            && at <= now
        {
            self.schedule.pop_first();
            let Some(watch) = self.watches.get_mut(&id) else { continue };
            for probe in watch.due_probes(now, desk) {
                if matches!(probe.purpose, Purpose::Heal(_)) {
                    self.announce(id);
                }
                self.send(probe, desk);
            }
            self.reschedule(id);
        }
    }

    pub fn suspect(&mut self, now: Instant, suspicion: &Suspicion, desk: &mut Desk) {
        let Some(watch) = self.watches.get_mut(&suspicion.loops) else { return };
        let &Suspicion { qtype, protocol, duplicate_from, .. } = suspicion;
        let (name, purpose) = (suspicion.name.as_ref(), Purpose::Suspicion(duplicate_from));
        // Where the loop is known, all that is left to learn is a new source of echoes.
        let is_known = watch.cases.iter().any(|case| case.verdict.extent.covers(name, qtype))
            && duplicate_from.is_none_or(|source| watch.echo_sources.contains(&source));
        if is_known || watch.open.contains(&purpose) || !watch.budget.take(now, duplicate_from) {
            return;
        }
        let (zone, name) = (watch.seat.route.zone.clone(), longest_probeable(name).to_name());
        let is_narrower = name != zone && name.as_ref().is_within(zone.as_ref());
        for suffix in [Some(zone), is_narrower.then_some(name)].into_iter().flatten() {
            self.send(Probe::new(suspicion.loops, suffix, qtype, protocol, purpose), desk);
        }
    }

    fn send(&mut self, probe: Probe, desk: &mut Desk) {
        let Some(watch) = self.watches.get_mut(&probe.watch) else { return };
        let (nonce, seat) = (Nonce::new(&mut desk.rng), watch.seat.clone());
        let is_whole_zone = probe.suffix == seat.route.zone;
        let Some(name) = nonce.name_under(probe.suffix.as_ref(), is_whole_zone) else { return };
        let (query, protocol) = (build_query(name.as_ref(), probe.qtype), probe.protocol);
        desk.errands.push_back(Errand {
            nonce,
            seat,
            query,
            protocol,
            lane: Lane::Idle,
            timeout: TIMEOUT,
        });
        metrics::PROBES.inc();
        watch.open.push(probe.purpose);
        self.in_flight.insert(nonce, probe);
    }

    /// Says whether this is a probe of ours that has re-entered the stanza that sent it.
    pub fn take_back(
        &mut self,
        now: Instant,
        nonce: Nonce,
        arrival: &Arrival<'_>,
        desk: &mut Desk,
    ) -> bool {
        self.forget_overdue(now);
        let is_late = self.overdue.contains_key(&nonce);
        let probes = if is_late { &mut self.overdue } else { &mut self.in_flight };
        let Some(probe) = probes.get_mut(&nonce) else { return false };
        let Some(watch) = self.watches.get_mut(&probe.watch) else { return false };
        if !watch.seat.route.is_same_place(arrival.route) {
            return false;
        }
        if std::mem::replace(&mut probe.returned, true) {
            return true;
        }
        let probe = probe.clone();
        let only_type = (!matches!(probe.purpose, Purpose::OtherType(_))).then_some(probe.qtype);
        let verdict = Verdict {
            extent: Extent { suffix: probe.suffix.clone(), only_type },
            returned_from: arrival.peer,
            protocol: watch.seat.upstream().protocol(probe.protocol),
            cause: explain::cause(watch.seat.upstream(), arrival),
            since: now,
        };
        if let (true, Purpose::Heal(id)) = (is_late, probe.purpose) {
            watch.cases.iter_mut().filter(|case| case.id == id).for_each(Case::note_late_return);
        }
        let is_new_source = watch.note_echo_source(arrival.peer.ip());
        let is_new_loop = !matches!(probe.purpose, Purpose::Heal(_))
            && self.open_case(now, &probe, verdict, desk);
        if is_new_source || is_new_loop {
            self.publish(probe.watch, desk);
        }
        true
    }

    fn forget_overdue(&mut self, now: Instant) {
        while let Some((_, nonce)) = self.overdue_until.pop_front_if(|(until, _)| *until <= now) {
            self.overdue.remove(&nonce);
        }
    }

    /// Records a verdict, unless it adds nothing or there is no room, and sets about widening it.
    fn open_case(
        &mut self,
        now: Instant,
        probe: &Probe,
        verdict: Verdict,
        desk: &mut Desk,
    ) -> bool {
        let Some(watch) = self.watches.get_mut(&probe.watch) else { return false };
        let extent = verdict.extent.clone();
        if watch.cases.iter().any(|case| case.verdict.extent.includes(&extent)) {
            return false;
        }
        let witness = match probe.purpose {
            Purpose::OtherType(case) => watch.case(case).map_or(probe.qtype, |case| case.witness),
            _ => probe.qtype,
        };
        for case in watch.cases.extract_if(.., |case| extent.includes(&case.verdict.extent)) {
            if case.announced {
                self.reporter.retire(&watch.seat, &case.verdict);
            }
        }
        let route = watch.seat.route.clone();
        let parent = extent.suffix.as_ref().parent().filter(|_| extent.suffix != route.zone);
        let has_room = watch.cases.len() < MAX_VERDICTS + usize::from(parent.is_none());
        self.last_case = self.last_case.wrapping_add(1);
        let case = self.last_case;
        if has_room {
            watch.cases.push(Case::new(case, verdict, witness, now));
        } else {
            self.reporter.overflowed(now, &watch.seat);
        }

        // The climb goes on even without room: a wider verdict takes the place of those under it.
        if let Some(parent) = parent.filter(|_| extent.only_type.is_some()) {
            let (suffix, purpose) = (parent.to_name(), Purpose::Parent(case));
            self.send(Probe::new(probe.watch, suffix, probe.qtype, probe.protocol, purpose), desk);
        } else if extent.only_type.is_some() {
            self.try_other_type(probe.watch, case, desk);
        }
        if has_room {
            self.wake_stand_ins(now, &route, probe.watch);
        }
        self.reschedule(probe.watch);
        has_room
    }

    fn try_other_type(&mut self, id: Id, case: u32, desk: &mut Desk) {
        let Some(case) = self.watches.get_mut(&id).and_then(|watch| watch.case(case)) else {
            return;
        };
        let other = if case.witness == RecordType::A { RecordType::TXT } else { RecordType::A };
        let probe = Probe { qtype: other, ..Probe::of_case(id, case, Purpose::OtherType(case.id)) };
        self.send(probe, desk);
    }

    fn wake_stand_ins(&mut self, now: Instant, route: &Route, looping: Id) {
        for member in &route.members {
            if matches!(member.role, Role::BehindStub { stub } if route.members[stub].loops.id == looping)
            {
                self.sweep_soon(member.loops.id, now);
            }
        }
    }

    pub fn ended(&mut self, now: Instant, nonce: Nonce, ending: &Ending, desk: &mut Desk) {
        let Some(probe) = self.in_flight.remove(&nonce) else { return };
        let (id, purpose) = (probe.watch, probe.purpose);
        if ending.is_err() && !probe.returned {
            self.forget_overdue(now);
            self.overdue.insert(nonce, probe.clone());
            self.overdue_until.push_back((now + LATE_RETURN, nonce));
        }
        let Some(watch) = self.watches.get_mut(&id) else { return };
        if let Some(position) = watch.open.iter().position(|open| *open == purpose) {
            watch.open.swap_remove(position);
        }
        let fate = match ending {
            _ if probe.returned => Fate::Returned,
            Ok(Rcode::SERVFAIL) => Fate::Failed,
            Ok(_) => Fate::Clean,
            Err(_) => Fate::Lost,
        };
        match (purpose, fate) {
            (Purpose::Heal(case), _) => self.heal(now, id, case, fate, desk),
            (_, Fate::Failed) if probe.retries > 0 => {
                self.send(Probe { retries: probe.retries - 1, ..probe }, desk);
            }
            // If the parent returned, this case has given way to the parent's.
            (Purpose::Parent(case), _) => self.try_other_type(id, case, desk),
            _ => {}
        }
        let is_widening =
            |purpose: &Purpose| matches!(purpose, Purpose::Parent(_) | Purpose::OtherType(_));
        if self.watches.get(&id).is_some_and(|watch| !watch.open.iter().any(is_widening)) {
            self.announce(id);
        }
    }

    fn heal(&mut self, now: Instant, id: Id, case: u32, fate: Fate, desk: &mut Desk) {
        let Some(watch) = self.watches.get_mut(&id) else { return };
        let Some(position) = watch.cases.iter().position(|found| found.id == case) else { return };
        match watch.cases[position].probe_ended(fate) {
            Next::Wait => {}
            Next::Probe(count) => {
                let probe = Probe::of_case(id, &watch.cases[position], Purpose::Heal(case));
                (0..count).for_each(|_| self.send(probe.clone(), desk));
            }
            Next::Healed => {
                let case = watch.cases.remove(position);
                self.reporter.ended(&watch.seat, &case.verdict, "no longer loops");
                watch.seat.member().loops.recoveries.add();
                if watch.cases.is_empty() {
                    watch.echo_sources.clear();
                }
                watch.next_sweep = (now + ROUTINE_INTERVAL, Purpose::Routine);
                watch.turn = Turn::Unasked;
                self.publish(id, desk);
            }
        }
        self.reschedule(id);
    }

    /// Logs and counts the verdicts that have stopped growing, so that each loop is reported once.
    fn announce(&mut self, id: Id) {
        let Some(watch) = self.watches.get_mut(&id) else { return };
        for case in watch.cases.iter_mut().filter(|case| !case.announced) {
            case.announced = true;
            self.reporter.began(&watch.seat, &case.verdict);
        }
    }

    fn publish(&self, id: Id, desk: &mut Desk) {
        let Some(watch) = self.watches.get(&id) else { return };
        let verdicts = watch.cases.iter().map(|case| case.verdict.clone()).collect();
        let echo_sources = watch.echo_sources.clone();
        watch.seat.member().loops.publish(Findings { verdicts, echo_sources });
        desk.has_news = true;
    }
}

impl Watch {
    fn new(seat: Seat, now: Instant) -> Self {
        Self {
            seat,
            due: None,
            next_sweep: (now, Purpose::Change),
            turn: Turn::Unasked,
            last_sweep: None,
            cases: Vec::new(),
            echo_sources: Vec::new(),
            budget: Budget::default(),
            open: Vec::new(),
        }
    }

    fn case(&mut self, id: u32) -> Option<&Case> {
        self.cases.iter().find(|case| case.id == id)
    }

    fn due_probes(&mut self, now: Instant, desk: &mut Desk) -> Vec<Probe> {
        let id = self.seat.member().loops.id;
        let mut probes = Vec::new();
        for case in &mut self.cases {
            if case.begin_round(now) {
                probes.push(Probe::of_case(id, case, Purpose::Heal(case.id)));
            }
        }
        if self.next_sweep.0 <= now {
            probes.extend(self.sweep(now, desk));
        }
        probes
    }

    /// The probe of the whole zone, if one is needed and `max_qps` has room for it now.
    fn sweep(&mut self, now: Instant, desk: &mut Desk) -> Option<Probe> {
        let (route, member, purpose) = (&self.seat.route, self.seat.member(), self.next_sweep.1);
        let is_needed =
            route.is_active(member) && !member.loops.covers(route.zone.as_ref(), RecordType::A);
        let jitter = Duration::from_millis(desk.rng.random_range(0..ROUTINE_JITTER_MS));
        let is_routine = purpose == Purpose::Routine;
        let before = std::mem::replace(&mut self.turn, Turn::Unasked);
        if before != Turn::Booked && is_needed {
            let patience = match self.last_sweep {
                None => FIRST_SWEEP_QUEUE,
                Some(_) if is_routine => Duration::ZERO,
                Some(_) => CHANGE_SWEEP_QUEUE,
            };
            let turn = route.usage.sweep_turn(now, patience);
            if turn != Some(now) {
                let is_slow = is_routine || before == Turn::Refused;
                let pause = if is_slow { ROUTINE_INTERVAL } else { CHANGE_INTERVAL };
                self.next_sweep.0 = turn.unwrap_or(now + pause + jitter);
                self.turn = if turn.is_some() { Turn::Booked } else { Turn::Refused };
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

    /// Says whether it is a new one.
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

    /// A probe like the one that proved a case.
    fn of_case(watch: Id, case: &Case, purpose: Purpose) -> Self {
        let Verdict { extent, protocol, .. } = &case.verdict;
        Self::new(watch, extent.suffix.clone(), case.witness, *protocol, purpose)
    }
}
