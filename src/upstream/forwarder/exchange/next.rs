//! Which upstream has the next turn, and when there is nothing more to wait for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::candidates::Candidates;
use super::replies::{BestReply, ReplyRank};
use super::turn::{Phase, SendMode, SendModes, Tcp, Turn};
use super::{Action, Actions, Exchange, Goal, NewAttempt};
use crate::dns::wire::{Protocol, SAFE_UDP_SIZE};
use crate::upstream::forwarder::question::Form;
use crate::upstream::forwarder::{Answer, ForwardError};
use crate::upstream::health::Trial;
use crate::upstream::limits::QueueLimit;
use crate::upstream::options::Policy;
use crate::upstream::route::backup::Backup;
use crate::upstream::route::{Members, Role};
use crate::upstream::transport::Lane;

/// As in CoreDNS, no upstream gets another turn after this.
const LAST_RETRY: Duration = Duration::from_secs(5);
/// Turns for each upstream unless `max_connect_attempts` is set, as CoreDNS tries each twice.
const DEFAULT_TURNS: u8 = 2;
/// A trial never queues under `max_qps`.
const TRIAL_QUEUE: QueueLimit =
    QueueLimit { common: Duration::ZERO, express: Some(Duration::ZERO) };

pub enum Next {
    Ask(usize),
    /// Wait for the open turns, but no later than `until`.
    Wait {
        until: Option<Instant>,
    },
    Answer,
}

const WAIT: Next = Next::Wait { until: None };

impl Exchange {
    /// Decides whether to ask another upstream, wait, or answer with the best reply so far.
    /// `may_ask` is false when `max_qps` has no room.
    pub(super) fn next(&self, now: Instant, candidates: &Candidates, may_ask: bool) -> Next {
        let may_ask_more = may_ask && self.is_within_max_attempts();
        if let Some(best) = self.best.as_ref().filter(|best| best.rank >= ReplyRank::Error) {
            return self.next_before_using(now, best, candidates, may_ask_more);
        }
        let tries_down = candidates.is_all_down && !self.question.route.options.failfast;
        let down = if tries_down { candidates.down } else { Members::NONE };
        let groups =
            [(candidates.healthy, self.is_ordered()), (candidates.silent, false), (down, false)];
        for (group, is_ordered) in groups {
            for member in self.settings.order.among(group) {
                match self.turn_of(member).map(|index| &self.turns[index]) {
                    None if may_ask_more => return Next::Ask(member),
                    Some(turn) if self.blocks_next_upstream(now, turn, is_ordered) => return WAIT,
                    None | Some(_) => {}
                }
            }
        }

        let usable = candidates.healthy.or(candidates.silent).or(down);
        let turns = || self.turns.iter().filter(|turn| usable.has(turn.member));
        let retries = turns().filter(|turn| may_ask_more && self.may_have_another_turn(now, turn));
        if let Some(turn) = retries.min_by_key(|turn| turn.number) {
            return Next::Ask(turn.member);
        }
        if turns().any(Turn::is_open) {
            return WAIT;
        }
        if candidates.awaits_fallback && self.best.is_none() && now < self.default_deadline() {
            // Meanwhile an upstream that was only restarting gets the question again.
            let refused = turns().filter(|turn| may_ask_more && turn.phase == Phase::Unreachable);
            let retry =
                refused.map(|turn| (turn.last_sent + self.repeat_gap(turn), turn.member)).min();
            return match retry {
                Some((at, member)) if at <= now => Next::Ask(member),
                Some((at, _)) => Next::Wait { until: Some(at.min(self.default_deadline())) },
                None => Next::Wait { until: Some(self.default_deadline()) },
            };
        }

        // The last resort: an upstream that loops may still know the name itself.
        if self.turns.iter().any(|turn| turn.is_looping && turn.is_open()) {
            return WAIT;
        }
        let mut looping = self.settings.order.among(candidates.looping);
        looping.find(|&it| may_ask && self.turn_of(it).is_none()).map_or(Next::Answer, Next::Ask)
    }

    /// With a usable reply in hand, asks or awaits only the upstreams that could beat it.
    fn next_before_using(
        &self,
        now: Instant,
        best: &BestReply,
        candidates: &Candidates,
        may_ask: bool,
    ) -> Next {
        let is_error = best.rank == ReplyRank::Error;
        let rivals = match (self.is_ordered(), is_error) {
            (true, true) => self.settings.order.before(best.member).or(Members::one(best.member)),
            (true, false) => self.settings.order.before(best.member),
            (false, true) => self.asked(),
            (false, false) => Members::NONE,
        };
        for member in self.settings.order.among(rivals.and(candidates.healthy)) {
            match self.turn_of(member).map(|index| &self.turns[index]) {
                None if may_ask => return Next::Ask(member),
                Some(turn) if self.blocks_next_upstream(now, turn, true) => return WAIT,
                None | Some(_) => {}
            }
        }
        Next::Answer
    }

    fn asked(&self) -> Members {
        self.turns.iter().map(|turn| turn.member).collect()
    }

    /// Whether the policy is `sequential`, where earlier upstreams may know names that others lack.
    pub(super) fn is_ordered(&self) -> bool {
        self.question.route.options.policy == Policy::Sequential
    }

    fn blocks_next_upstream(&self, now: Instant, turn: &Turn, is_ordered: bool) -> bool {
        match turn.phase {
            Phase::Waiting => true,
            Phase::Overdue | Phase::Failing => is_ordered,
            Phase::Malformed => now < self.malformed_deadline(turn),
            Phase::TimedOut | Phase::Unreachable | Phase::Replied => false,
        }
    }

    /// `max_connect_attempts` counts the turns that have brought no reply.
    fn is_within_max_attempts(&self) -> bool {
        self.question.route.options.max_attempts.is_none_or(|most| {
            let counts = |turn: &&Turn| !(turn.has_replied || turn.is_looping || turn.is_trial);
            self.turns.iter().filter(counts).map(|turn| u32::from(turn.number)).sum::<u32>() < most
        })
    }

    fn may_have_another_turn(&self, now: Instant, turn: &Turn) -> bool {
        // Compare deadlines rather than `now`, so that a stalled process does not lose its retry.
        let has_time = || self.turns.iter().all(|turn| turn.deadline < self.default_deadline());
        let is_allowed = self.question.route.options.max_attempts.is_some()
            || turn.number < DEFAULT_TURNS && has_time();
        matches!(turn.phase, Phase::TimedOut | Phase::Unreachable)
            && !turn.has_replied
            && is_allowed
            && now < self.started + LAST_RETRY
    }

    /// When the default number of turns would end for a single upstream.
    fn default_deadline(&self) -> Instant {
        self.started + self.settings.timeout * DEFAULT_TURNS.into()
    }

    /// Returns false if `max_qps` has no room for the first attempt.
    pub(super) fn start_turn(
        &mut self,
        now: Instant,
        member: usize,
        candidates: &Candidates,
        actions: &mut Actions,
    ) -> bool {
        if let Some(index) =
            self.turn_of(member).filter(|&it| self.turns[it].phase == Phase::TimedOut)
        {
            // Earlier attempts are still pending, so the next is a repeat, sent on that schedule.
            let turn = &mut self.turns[index];
            (turn.phase, turn.deadline) = (Phase::Overdue, now + self.settings.timeout);
            (turn.number, turn.has_extra_repeat) = (turn.number.saturating_add(1), true);
            self.advance_turn(now, index, candidates, actions);
            return true;
        }
        if self.turns.iter().any(|turn| !turn.is_trial && candidates.silent.has(turn.member)) {
            // The whole network may be down. Check the remaining upstreams at once, not one by one.
            let later = candidates.healthy.without(self.asked()).without(Members::one(member));
            actions.extend(later.iter().map(|member| Action::Check {
                member,
                since: now,
                was_refused: false,
            }));
        }
        let backup = self.backup(member, candidates);
        let default_deadline = self.default_deadline();
        let Some(turn) =
            self.send_first(now, member, Lane::Shared, self.settings.queue_limit, actions)
        else {
            return false;
        };
        turn.backup = backup;
        if candidates.looping.has(member) {
            // A looping upstream gets only one turn, so give a slow loop the time of two.
            (turn.is_looping, turn.deadline) = (true, turn.deadline.max(default_deadline));
        }
        true
    }

    fn backup(&self, member: usize, candidates: &Candidates) -> Option<Arc<Backup>> {
        let route = &self.question.route;
        let earlier = Members::before(member).and(candidates.eligible.or(candidates.held));
        let is_backup = route.members[member].role == Role::Fallback
            || self.is_ordered() && !earlier.is_empty();
        is_backup.then(|| Arc::new(Backup::new(route, member, earlier, candidates.looping)))
    }

    /// Sends the question to skipped silent or down upstreams that are due for a recovery trial.
    pub(super) fn send_trials(
        &mut self,
        now: Instant,
        kind: Trial,
        candidates: &Candidates,
        actions: &mut Actions,
    ) {
        let (Some(asked), Goal::Resolve(hold)) = (self.turns.first(), self.settings.goal) else {
            return;
        };
        let mut passed_over = candidates.silent.or(candidates.down).without(hold.members());
        if passed_over.is_empty() {
            return;
        }
        if self.is_ordered() && !asked.is_looping {
            passed_over = passed_over.and(self.settings.order.before(asked.member));
        }
        for member in passed_over.without(self.asked()).iter() {
            if self.question.route.members[member].upstream.health.take_trial(now, kind) {
                let backup = self.backup(member, candidates);
                if let Some(turn) = self.send_first(now, member, Lane::Shared, TRIAL_QUEUE, actions)
                {
                    (turn.is_trial, turn.backup) = (true, backup);
                }
            }
        }
    }

    /// Begins a turn with its first attempt, unless `max_qps` has no room within `queue_limit`.
    pub(super) fn send_first(
        &mut self,
        now: Instant,
        member: usize,
        lane: Lane,
        queue_limit: QueueLimit,
        actions: &mut Actions,
    ) -> Option<&mut Turn> {
        let route = &self.question.route;
        let Some(leaves_at) = route.limits.departure(now, queue_limit) else {
            if self.turns.is_empty() {
                route.totals.shed.inc();
                let most = route.options.max_qps.map_or(0, u32::from);
                self.last_error = Some(ForwardError::TooFrequent(most));
            }
            return None;
        };
        let upstream = &route.members[member].upstream;
        let is_large = self.question.bytes.len() > SAFE_UDP_SIZE.into();
        let protocol =
            upstream.protocol(if is_large { Protocol::Tcp } else { self.settings.protocol });
        let mode = SendMode { protocol, form: Form::AsAsked };
        let mut turn = Turn {
            member,
            phase: Phase::Waiting,
            number: 1,
            started: leaves_at,
            deadline: leaves_at + self.settings.timeout,
            last_sent: leaves_at,
            replies_before: upstream.health.replies(),
            first_protocol: protocol,
            mode,
            tried: SendModes::default(),
            repeats: 0,
            has_extra_repeat: false,
            tcp: Tcp::Optional,
            has_replied: false,
            is_looping: false,
            is_trial: false,
            backup: None,
        };
        turn.note_sent(mode, leaves_at);
        if let Some(earlier) = self.turn_of(member) {
            turn.number = self.turns.remove(earlier).number.saturating_add(1);
        }
        self.turns.push(turn);
        self.send(now, NewAttempt { member, mode, lane, leaves_at }, actions);
        self.turns.last_mut()
    }

    /// The answer of an exchange that has nothing more to wait for.
    pub(super) fn best_answer(&mut self, candidates: &Candidates) -> Answer {
        if let Some(best) = self.best.take() {
            return Ok(best.reply);
        }
        let (route, key) = (&self.question.route, &self.question.key);
        let loops = |&it: &usize| route.members[it].loops.covers(key.name(), key.qtype);
        let looping = candidates.looping.or(candidates.held).iter().find(loops);
        Err(match (looping, self.last_error.take(), candidates.held.first()) {
            (_, Some(error @ ForwardError::TooFrequent(_)), _) => error,
            (Some(member), ..) => ForwardError::Loop(self.name_of(member)),
            (None, Some(error), _) => error,
            (None, None, Some(member)) => ForwardError::HeldBack(self.name_of(member)),
            (None, None, None) if candidates.eligible.is_empty() => ForwardError::NoUpstream,
            (None, None, None) => ForwardError::AllDown,
        })
    }
}
