//! One question on its way to a route's upstreams, as a state machine: it takes an [`Event`] and
//! returns [`Action`]s. Every rule about which attempt comes next is in this folder.
//!
//! A *turn* is the period spent waiting for one upstream, which may be sent several *attempts*. A
//! reply to any attempt counts until the exchange ends, even after the turn is over. A *trial* is
//! an extra attempt that no client waits for. An *echo* is a query that we forwarded, back through a loop.
//!
//! ```text
//! The exchange (next.rs)
//!
//!   healthy upstreams ──▶ silent ones ──▶ second turns ──▶ wait for the ──▶ looping ones, ──▶ best reply
//!   in order, or raced    raced           for those that   last to be down,  once each        or error
//!         ▲                               never replied    if a fallback
//!         │                                                waits for that
//!         └── a fallback joins these once every other upstream loops or is down
//!
//!   Upstreams that are down are asked only when all are, unless `failfast_all_unhealthy_upstreams` is set.
//!   A reply ends it at any point, unless a better one may still come: from an earlier upstream that
//!   is alive, or, if it is an error, from another attempt.
//!
//! A turn (turn.rs; repeats.rs for time, replies.rs for packets)
//!
//!             usual round trip has passed: check, probe and repeat
//!   Waiting ────────────────────────────────────────────▶ Overdue ◀─┐ repeat, or another mode after a
//!      │                                                     │ └────┘ truncated or malformed packet
//!      └─────────────────────┬───────────────────────────────┘
//!        ┌───────────────────┼───────────────────────┬───────────────────────┐
//!        │ read_timeout      │ every mode is refused │ an error, with other  │ malformed packets
//!        ▼                   ▼                       ▼ attempts still out    ▼ in every mode
//!    TimedOut           Unreachable               Failing                Malformed
//!   (both may have a second turn)                    │                       │ others go on after a
//!                                                    ▼                       ▼ round trip
//!   any other reply ─────────────────────────────▶ Replied ◀─────────────────┘
//! ```

mod candidates;
mod next;
mod repeats;
mod replies;
mod turn;

#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

pub use candidates::{Order, for_foreign_probe};

use self::candidates::Candidates;
use self::next::Next;
use self::replies::BestReply;
use self::turn::{Phase, SendMode, Turn};
use super::abandoned::Hold;
use super::question::Form;
use super::received::Received;
use super::{Answer, ForwardError, Question};
use crate::dns::wire::Protocol;
use crate::upstream::health::{HealthState, Trial};
use crate::upstream::limits::QueueLimit;
use crate::upstream::route::{Member, Members};
use crate::upstream::transport::{Fault, Lane};

/// Bounds on the wait before a duplicate query triggers a loop probe. Most are answered sooner.
const MIN_PROBE_DELAY: Duration = Duration::from_millis(10);
const MAX_PROBE_DELAY: Duration = Duration::from_millis(400);

pub enum Event {
    /// Sent at the start, at [`Exchange::wake_at`], and when a verdict or a health state changes.
    Tick,
    Received(AttemptNumber, Received),
    Fault(AttemptNumber, Fault),
    /// Another client has asked the same question.
    Joined {
        from: IpAddr,
        protocol: Protocol,
    },
}

#[derive(Debug)]
pub enum Action {
    Send(Attempt),
    /// No reply to this attempt is wanted any more.
    Cancel(AttemptNumber),
    /// Find out whether this upstream is alive. It has sent nothing since the query left.
    Check {
        member: usize,
        since: Instant,
        was_refused: bool,
    },
    /// Find out whether the question loops through this upstream.
    Probe {
        member: usize,
        protocol: Protocol,
        duplicate_from: Option<IpAddr>,
    },
    /// Emitted once. Trials may continue afterwards, until [`Exchange::wake_at`] is `None`.
    Answer(Answer),
}

pub type Actions = SmallVec<[Action; 2]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptNumber(u16);

/// One query to one upstream.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub number: AttemptNumber,
    pub member: usize,
    pub protocol: Protocol,
    pub form: Form,
    pub lane: Lane,
    pub leaves_at: Instant,
    state: AttemptState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum AttemptState {
    /// Delayed by `max_qps`.
    Queued,
    Sent,
    /// A malformed packet has come, and a valid reply may still follow.
    Malformed,
}

#[derive(Clone, Copy)]
pub enum Goal {
    /// An answer for clients, from whichever upstream can give one.
    Resolve(Hold),
    /// One attempt at each of these upstreams, and no other. For probes and checks.
    AskOnce(Members, Lane),
}

pub struct Settings {
    pub goal: Goal,
    pub order: Order,
    pub protocol: Protocol,
    /// How long a turn lasts.
    pub timeout: Duration,
    /// How long a first attempt may wait under `max_qps`.
    pub queue_limit: QueueLimit,
}

pub struct Exchange {
    pub question: Question,
    settings: Settings,
    pub started: Instant,
    /// At most one for each upstream.
    turns: SmallVec<[Turn; 1]>,
    /// The attempts whose replies are still wanted.
    attempts: SmallVec<[Attempt; 1]>,
    attempts_made: u16,
    /// The best reply so far, while a better one may still come.
    best: Option<Box<BestReply>>,
    last_error: Option<ForwardError>,
    duplicates: Option<Box<Duplicates>>,
    has_tcp_client: bool,
    /// While true, a duplicate from an address that probes have returned from is an echo.
    only_looping_left: bool,
    has_cut_echo: bool,
    has_answered: bool,
    wake_at: Option<Instant>,
}

/// A client has asked a question that is already pending, which is what a loop looks like.
struct Duplicates {
    latest_from: IpAddr,
    probe_at: Instant,
    /// The number of duplicates, as long as each attempt was followed by one, all from one address.
    echoes: Option<u16>,
}

impl Exchange {
    /// Nothing happens until the first [`Event::Tick`].
    #[inline(always)]
    pub fn new(now: Instant, question: Question, settings: Settings) -> Self {
        Self {
            question,
            has_tcp_client: settings.protocol == Protocol::Tcp,
            settings,
            started: now,
            turns: SmallVec::new(),
            attempts: SmallVec::new(),
            attempts_made: 0,
            best: None,
            last_error: None,
            duplicates: None,
            only_looping_left: false,
            has_cut_echo: false,
            has_answered: false,
            wake_at: None,
        }
    }

    pub fn handle(&mut self, now: Instant, event: Event) -> Actions {
        let mut actions = Actions::new();
        match event {
            Event::Tick => {}
            Event::Received(number, received) => {
                self.on_packet(now, number, received, &mut actions)
            }
            Event::Fault(number, fault) => self.on_fault(now, number, fault, &mut actions),
            Event::Joined { from, protocol } => self.on_joined(from, protocol),
        }
        self.send_queued(now, &mut actions);
        self.wake_at = match self.settings.goal {
            _ if self.has_answered => self.await_trials(now),
            Goal::Resolve(hold) => self.resolve(now, hold, &mut actions),
            Goal::AskOnce(members, lane) => self.ask_once(now, members, lane, &mut actions),
        };
        actions
    }

    /// When the next [`Event::Tick`] is due. `None` once the exchange is over.
    pub fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    fn resolve(&mut self, now: Instant, hold: Hold, actions: &mut Actions) -> Option<Instant> {
        let candidates = Candidates::for_query(&self.question, hold, self.failed(now));
        if self.turns.is_empty() && candidates.is_all_down {
            self.question.route.totals.all_down.inc();
        }
        for index in 0..self.turns.len() {
            self.advance_turn(now, index, &candidates, actions);
        }
        self.probe_for_duplicates(now, actions);
        let (is_new, mut may_ask) = (self.turns.is_empty(), true);
        let wait_until = loop {
            match self.next(now, &candidates, may_ask) {
                Next::Ask(member) => may_ask = self.start_turn(now, member, &candidates, actions),
                Next::Wait { until } => break until,
                Next::Answer => {
                    if self.best.as_ref().is_some_and(|best| best.is_denial_from_backup()) {
                        self.send_trials(now, Trial::DeniedName, &candidates, actions);
                    }
                    let answer = self.best_answer(&candidates);
                    return self.answer(now, answer, actions);
                }
            }
            if is_new && may_ask {
                self.send_trials(now, Trial::AnyName, &candidates, actions);
                break None;
            }
        };
        let mut open = self.turns.iter().filter(|turn| turn.is_open());
        self.only_looping_left =
            wait_until.is_none() && open.all(|turn| turn.is_looping || turn.is_trial);
        let probe = self.duplicates.as_ref().map(|duplicates| duplicates.probe_at);
        let others = earlier(earlier(wait_until, probe), self.next_departure());
        self.turns.iter().fold(others, |next, turn| earlier(next, self.next_deadline(now, turn)))
    }

    fn ask_once(
        &mut self,
        now: Instant,
        members: Members,
        lane: Lane,
        actions: &mut Actions,
    ) -> Option<Instant> {
        if self.attempts_made == 0 {
            for member in members.iter() {
                self.send_first(now, member, lane, self.settings.queue_limit, actions);
            }
        }
        for index in 0..self.turns.len() {
            self.time_out_if_due(now, index);
        }
        let deadlines = self.turns.iter().filter(|turn| turn.is_open()).map(|turn| turn.deadline);
        if let Some(deadline) = deadlines.min() {
            return earlier(Some(deadline), self.next_departure());
        }
        // A probe shows that there is no loop only if every upstream that it went to replied.
        let reply = self.best.take().map(|best| best.reply).ok_or(ForwardError::NoUpstream);
        let answer = self.last_error.take().map_or(reply, Err);
        self.answer(now, answer, actions)
    }

    /// Gives the clients their answer. Only trials of silent upstreams continue.
    fn answer(&mut self, now: Instant, answer: Answer, actions: &mut Actions) -> Option<Instant> {
        self.has_answered = true;
        actions.push(Action::Answer(answer));
        let resolves = matches!(self.settings.goal, Goal::Resolve(_));
        for turn in self.turns.iter_mut().filter(|turn| turn.is_open()) {
            let health = &self.question.route.members[turn.member].upstream.health;
            let is_silent = health.state() >= HealthState::Silent;
            turn.is_trial =
                resolves && is_silent && (turn.is_trial || health.take_trial(now, Trial::AnyName));
        }
        self.await_trials(now)
    }

    fn await_trials(&self, now: Instant) -> Option<Instant> {
        let trials = self.turns.iter().filter(|turn| turn.is_trial && turn.is_open());
        trials.map(|turn| turn.deadline).filter(|&deadline| deadline > now).max()
    }

    fn on_joined(&mut self, from: IpAddr, protocol: Protocol) {
        self.has_tcp_client |= self.question.route.options.protocol(protocol) == Protocol::Tcp;
        // Without coalescing the new client's query would be sent too, and ours may have been lost.
        for turn in self.turns.iter_mut().filter(|turn| turn.mode.protocol == Protocol::Udp) {
            turn.has_extra_repeat = true;
        }
        let probe_at = match &self.duplicates {
            Some(duplicates) => duplicates.probe_at,
            None => self.started + self.duplicate_probe_delay(),
        };
        let echoes = match &self.duplicates {
            Some(duplicates) => duplicates.echoes.filter(|_| duplicates.latest_from == from),
            None => Some(0),
        };
        let echoes = echoes.map(|count| count + 1).filter(|&count| count == self.attempts_made);
        self.duplicates = Some(Box::new(Duplicates { latest_from: from, probe_at, echoes }));
    }

    /// Whether each of several attempts was followed by exactly one duplicate. Then the attempts
    /// are looping rather than lost, and repeats would only add to the loop.
    fn attempts_are_echoed(&self) -> bool {
        let echoes = self.duplicates.as_ref().and_then(|duplicates| duplicates.echoes);
        self.attempts_made > 1 && echoes == Some(self.attempts_made)
    }

    /// Twice the usual round trip, so that a distant upstream is not probed for every duplicate.
    fn duplicate_probe_delay(&self) -> Duration {
        let usual =
            self.turns.first().and_then(|turn| self.member(turn).upstream.health.round_trip());
        (2 * usual.unwrap_or_default()).clamp(MIN_PROBE_DELAY, MAX_PROBE_DELAY)
    }

    fn probe_for_duplicates(&mut self, now: Instant, actions: &mut Actions) {
        let Some(duplicates) = self.duplicates.as_mut().filter(|it| it.probe_at <= now) else {
            return;
        };
        // Probe again with exponential backoff, in case these probes are lost or rate limited.
        duplicates.probe_at = now + (now - self.started);
        let duplicate_from = Some(duplicates.latest_from);
        // A probe contains the query's name, so send it only to upstreams that have seen the name.
        for turn in self.turns.iter().filter(|turn| turn.is_open() && turn.started <= now) {
            let (member, protocol) = (turn.member, turn.first_protocol);
            actions.push(Action::Probe { member, protocol, duplicate_from });
        }
    }

    /// Adds an attempt, and sends it if its time has come.
    fn send(&mut self, now: Instant, attempt: NewAttempt, actions: &mut Actions) {
        let NewAttempt { member, mode: SendMode { protocol, form }, lane, leaves_at } = attempt;
        let number = AttemptNumber(self.attempts_made);
        self.attempts_made = self.attempts_made.wrapping_add(1);
        let state = AttemptState::Queued;
        self.attempts.push(Attempt { number, member, protocol, form, lane, leaves_at, state });
        self.send_queued(now, actions);
    }

    fn send_queued(&mut self, now: Instant, actions: &mut Actions) {
        for attempt in &mut self.attempts {
            if attempt.state == AttemptState::Queued && attempt.leaves_at <= now {
                attempt.state = AttemptState::Sent;
                actions.push(Action::Send(*attempt));
            }
        }
    }

    fn next_departure(&self) -> Option<Instant> {
        let queued = self.attempts.iter().filter(|it| it.state == AttemptState::Queued);
        queued.map(|attempt| attempt.leaves_at).min()
    }

    pub fn attempt(&self, number: AttemptNumber) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.number == number)
    }

    fn member(&self, turn: &Turn) -> &Member {
        &self.question.route.members[turn.member]
    }

    fn turn_of(&self, member: usize) -> Option<usize> {
        self.turns.iter().position(|turn| turn.member == member)
    }

    /// The upstreams that have failed in this exchange, for deciding whether to use a fallback.
    fn failed(&self, now: Instant) -> Members {
        // With health checks on, a timeout does not count: only this one name may be unanswered.
        let has_checks = self.question.route.options.link.max_fails.is_some();
        let has_timed_out =
            |turn: &Turn| !turn.has_replied && (turn.deadline <= now || turn.number > 1);
        let has_failed =
            |turn: &&Turn| turn.phase == Phase::Unreachable || !has_checks && has_timed_out(turn);
        self.turns.iter().filter(has_failed).map(|turn| turn.member).collect()
    }

    /// The upstreams that were sent the question and have not replied. They may yet loop it back.
    pub fn abandoned(&self) -> Members {
        let is_out = |turn: &&Turn| {
            self.attempts
                .iter()
                .any(|it| it.member == turn.member && it.state == AttemptState::Sent)
        };
        let silent = self.turns.iter().filter(|turn| !turn.has_replied).filter(is_out);
        silent.map(|turn| turn.member).collect()
    }

    /// Who asked the question again while it was pending, if anyone did.
    pub fn duplicate_from(&self) -> Option<IpAddr> {
        self.duplicates.as_ref().map(|duplicates| duplicates.latest_from)
    }

    /// Returns a loop error if a duplicate from this address is our own query, echoed by a looping
    /// upstream that was asked as a last resort. Failing the echo makes that upstream reply.
    pub fn cut_echo(&mut self, from: IpAddr) -> Option<ForwardError> {
        let is_echoed = |turn: &&Turn| turn.is_open() && self.member(turn).loops.echoes_from(from);
        let turn = self.only_looping_left.then(|| self.turns.iter().find(is_echoed))??;
        let error = ForwardError::Loop(self.name_of(turn.member));
        self.has_cut_echo = true;
        Some(error)
    }

    /// Whether any of the clients that have joined may be an echo.
    pub fn may_have_echoes(&self) -> bool {
        self.only_looping_left && self.duplicates.is_some()
    }

    fn name_of(&self, member: usize) -> Arc<str> {
        self.question.route.members[member].upstream.to_string().into()
    }
}

struct NewAttempt {
    member: usize,
    mode: SendMode,
    lane: Lane,
    leaves_at: Instant,
}

#[inline]
pub fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}
