//! Health checks. As in CoreDNS there are none while things work: a query that is overdue or refused
//! starts a run of them, which ends with the first reply to anything.
//!
//! A run gives two verdicts. The upstream is *silent* within about a second, so that clients need not
//! wait for it, and *down* once more than `max_fails` checks have failed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::HealthState;
use super::internal_query::{InternalQuery, InternalResult, MonitorOutput};
use super::probe_name::Nonce;
use super::route::{MemberRef, Route};
use super::transport::Lane;
use super::{ForwardError, Id};
use crate::dns::wire::{Flag, Name, Protocol, RecordType, build_query, header};
use crate::support::log;

const MIN_TIMEOUT: Duration = Duration::from_secs(1);
/// Unless `health_check` asks for more, the next check does not wait longer for the one before.
const OVERLAP_AFTER: Duration = Duration::from_millis(500);
/// One lost packet must not make an upstream silent, so the first check is sent again this often.
const REPEATS: u8 = 2;
const MIN_REPEAT_GAP: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct Checks {
    in_use: HashSet<Id>,
    runs: HashMap<Id, Run>,
    in_flight: HashMap<Nonce, Check>,
    schedule: BTreeSet<(Instant, Id)>,
}

/// The checks of one upstream.
struct Run {
    member_ref: MemberRef,
    /// When the unanswered query that began the run was sent.
    since: Instant,
    replies_before: u32,
    /// Its entry in the schedule.
    due: Option<Instant>,
    /// `None` until the first check has left, and again once it has passed.
    silent_at: Option<Instant>,
    /// `None` while a check waits under `max_qps`.
    next_check: Option<Instant>,
    next_repeat: Option<Instant>,
    sent: u32,
    repeats: u8,
    failures: u32,
}

#[derive(Clone, Copy)]
struct Check {
    upstream: Id,
    /// The upstream's count of replies when the run began, which tells this run from a later one.
    replies_before: u32,
    /// Repeats do not count towards `max_fails`.
    is_repeat: bool,
}

impl Checks {
    pub fn watch(&mut self, routes: &[Arc<Route>]) {
        let members = routes.iter().flat_map(|route| &route.members);
        self.in_use = members.map(|member| member.upstream.id).collect();
    }

    /// Starts checks, which the caller has claimed. A query that left at `since` is unanswered.
    pub fn start(
        &mut self,
        now: Instant,
        member_ref: MemberRef,
        since: Instant,
        output: &mut MonitorOutput,
    ) {
        let upstream = member_ref.upstream();
        let id = upstream.id;
        let run = Run {
            since,
            replies_before: upstream.health.replies(),
            due: None,
            silent_at: None,
            next_check: Some(now),
            next_repeat: None,
            sent: 0,
            repeats: 0,
            failures: 0,
            member_ref,
        };
        self.runs.insert(id, run);
        self.advance(now, id, output);
    }

    /// Notes when an internal query left, as it may have had to wait under `max_qps`.
    pub fn left(&mut self, now: Instant, nonce: Nonce) {
        let Some(&check) = self.in_flight.get(&nonce).filter(|check| !check.is_repeat) else {
            return;
        };
        let Some(run) = self.run_of(check) else { return };
        let upstream = run.member_ref.upstream();
        run.next_check = Some(now + upstream.link.check_interval.max(OVERLAP_AFTER));
        if run.sent == 1 {
            let silence = upstream.health.silence();
            run.silent_at = Some((run.since + silence).max(now + silence / 2));
            run.next_repeat = Some(now + run.repeat_gap());
        }
        self.reschedule(now, check.upstream);
    }

    pub fn ended(
        &mut self,
        now: Instant,
        nonce: Nonce,
        outcome: &InternalResult,
        output: &mut MonitorOutput,
    ) {
        let Some(check) = self.in_flight.remove(&nonce) else { return };
        if let Some(run) = self.run_of(check).filter(|run| !run.has_heard() && !check.is_repeat) {
            let after_pause = now + run.member_ref.upstream().link.check_interval;
            run.next_check = Some(run.next_check.map_or(after_pause, |at| at.min(after_pause)));
            if let Err(error @ ForwardError::Network(_)) = outcome {
                run.fail(error, output);
            }
        }
        self.advance(now, check.upstream, output);
    }

    fn run_of(&mut self, check: Check) -> Option<&mut Run> {
        self.runs.get_mut(&check.upstream).filter(|run| run.replies_before == check.replies_before)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.schedule.first().map(|(at, _)| *at)
    }

    pub fn on_time(&mut self, now: Instant, output: &mut MonitorOutput) {
        while let Some(&(at, id)) = self.schedule.first()
            && at <= now
        {
            self.schedule.pop_first();
            self.advance(now, id, output);
        }
    }

    fn advance(&mut self, now: Instant, id: Id, output: &mut MonitorOutput) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        if run.has_heard() || !self.in_use.contains(&id) {
            return self.end(now, id, output);
        }
        if run.silent_at.take_if(|at| *at <= now).is_some() {
            output.has_changes |= run.member_ref.upstream().health.worsen(HealthState::Silent);
        }
        let is_repeat = run.next_repeat.take_if(|at| *at <= now).is_some();
        if is_repeat || run.next_check.take_if(|at| *at <= now).is_some() {
            run.repeats += u8::from(is_repeat);
            if is_repeat && run.repeats < REPEATS {
                run.next_repeat = Some(now + run.repeat_gap());
            }
            let internal_query = run.next_query(Nonce::new(&mut output.rng));
            let check = Check { upstream: id, replies_before: run.replies_before, is_repeat };
            self.in_flight.insert(internal_query.nonce, check);
            output.internal_queries.push_back(internal_query);
        }
        self.reschedule(now, id);
    }

    fn end(&mut self, now: Instant, id: Id, output: &mut MonitorOutput) {
        let Some(run) = self.runs.remove(&id) else { return };
        if let Some(due) = run.due {
            self.schedule.remove(&(due, id));
        }
        let upstream = run.member_ref.upstream();
        if run.has_heard() && run.failures > 0 {
            output.to_probe.push(id);
            if run.is_down() {
                log::info!(
                    "plugin/forward: upstream {upstream} ({}) is up",
                    run.member_ref.member().source
                );
            }
        }
        upstream.health.release_checks();
        // A query may have been refused during this run, and could not start a run of its own.
        let is_in_doubt =
            self.in_use.contains(&id) && upstream.health.state() != HealthState::Healthy;
        if is_in_doubt && upstream.health.claim_checks() {
            self.start(now, run.member_ref, now, output);
        }
    }

    fn reschedule(&mut self, now: Instant, id: Id) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        // Poll, because the reply that ends the run may reach another worker, which sends no message.
        let times = [run.silent_at, run.next_check, run.next_repeat].into_iter().flatten();
        let due = times.fold(now + OVERLAP_AFTER, Instant::min);
        if let Some(old) = run.due.replace(due) {
            self.schedule.remove(&(old, id));
        }
        self.schedule.insert((due, id));
    }
}

impl Run {
    fn has_heard(&self) -> bool {
        self.member_ref.upstream().health.replies() != self.replies_before
    }

    fn is_down(&self) -> bool {
        self.member_ref.upstream().link.max_fails.is_some_and(|most| self.failures > most.get())
    }

    fn repeat_gap(&self) -> Duration {
        self.member_ref.upstream().health.round_trip().unwrap_or_default().max(MIN_REPEAT_GAP)
    }

    fn next_query(&mut self, nonce: Nonce) -> InternalQuery {
        let (health, link) = (&self.member_ref.upstream().health, &self.member_ref.upstream().link);
        // A DNS firewall answers its own hosts and drops all else, so every other check is a question
        // that the upstream has answered before.
        let takes_known = link.check_name.is_none() && self.sent % 2 == 1;
        let (name, qtype) = (takes_known.then(|| health.answered_question()).flatten())
            .unwrap_or_else(|| {
                (link.check_name.clone().unwrap_or_else(Name::root), RecordType::NS)
            });
        self.sent += 1;
        let mut query = build_query(name.as_ref(), qtype);
        header::set_flag(&mut query, Flag::RecursionDesired, link.check_recursion);
        InternalQuery {
            nonce,
            member_ref: self.member_ref.clone(),
            query,
            protocol: if link.force_tcp { Protocol::Tcp } else { Protocol::Udp },
            lane: Lane::AliveSince(self.since),
            timeout: health.silence().max(MIN_TIMEOUT),
        }
    }

    fn fail(&mut self, error: &ForwardError, output: &mut MonitorOutput) {
        self.failures += 1;
        let (upstream, source) = (self.member_ref.upstream(), &self.member_ref.member().source);
        upstream.metrics.check_failed();
        if self.is_down() && upstream.health.worsen(HealthState::Down) {
            log::warning!("plugin/forward: upstream {upstream} ({source}) is down: {error}");
            output.has_changes = true;
        }
    }
}
