//! When each upstream is probed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::RngExt;

use super::probe::{Probe, Purpose};
use super::{ProbedUpstream, Prober};
use crate::dns::wire::{Protocol, RecordType};
use crate::upstream::Id;
use crate::upstream::internal_query::MonitorOutput;
use crate::upstream::loops::active_loop::ActiveLoop;
use crate::upstream::loops::suspicion::Budget;
use crate::upstream::route::verdicts::Findings;
use crate::upstream::route::{MemberRef, Role, Route};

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

/// Whether the next sweep has reserved room under `max_qps`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reservation {
    NotAsked,
    Refused,
    Booked,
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

    pub(super) fn reschedule(&mut self, id: Id) {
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

    pub(super) fn wake_backups(&mut self, now: Instant, route: &Route, looping: Id) {
        for member in &route.members {
            if matches!(member.role, Role::BehindStub { stub } if route.members[stub].loops.id == looping)
            {
                self.sweep_soon(member.loops.id, now);
            }
        }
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

    pub(super) fn resume_routine_sweeps(&mut self, now: Instant) {
        self.next_sweep = (now + ROUTINE_INTERVAL, Purpose::Routine);
        self.reservation = Reservation::NotAsked;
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
}
