//! A turn's timed steps: health checks, loop probes, repeats (retransmissions) and the timeout.

use std::time::{Duration, Instant};

use super::candidates::Candidates;
use super::turn::{Phase, SendMode, Tcp, Turn};
use super::{Action, Actions, Exchange, NewAttempt, earlier};
use crate::dns::wire::{Protocol, SAFE_UDP_SIZE};
use crate::upstream::forwarder::ForwardError;
use crate::upstream::forwarder::question::Form;
use crate::upstream::health::{Delays, HealthState, Trial};
use crate::upstream::limits::QueueLimit;
use crate::upstream::sources::address::Scheme;
use crate::upstream::transport::Lane;

/// At 10% loss, a first attempt and three repeats all fail once in ten thousand queries.
const MAX_REPEATS: u8 = 3;
/// A stream retransmits by itself. One repeat is enough to avoid a dead or blocked connection.
const MAX_STREAM_REPEATS: u8 = 1;
/// Later repeats are spread over the turn, so that one burst of loss cannot drop them all.
const REPEAT_GAPS_PER_TURN: u32 = 5;
/// A new connection takes up to four round trips to its first reply.
const HANDSHAKE_ROUND_TRIPS: u32 = 4;
const MAX_HANDSHAKE_DELAY: Duration = Duration::from_millis(400);
/// Short, so that repeats do not compete with first attempts that queue under `max_qps`.
const REPEAT_QUEUE: QueueLimit = QueueLimit { common: Duration::from_millis(20), express: None };

impl Exchange {
    pub(super) fn advance_turn(
        &mut self,
        now: Instant,
        index: usize,
        candidates: &Candidates,
        actions: &mut Actions,
    ) {
        let turn = &mut self.turns[index];
        if !turn.is_open() {
            return;
        }
        turn.is_looping |= candidates.looping.has(turn.member);
        let turn = &self.turns[index];
        if turn.phase == Phase::Malformed && now >= self.malformed_deadline(turn) {
            self.accept_partial_reply(index);
        }
        if self.time_out_if_due(now, index) {
            return self.check_health_if_silent(index, actions);
        }
        let turn = &self.turns[index];
        if turn.is_looping {
            return;
        }
        if turn.phase == Phase::Waiting && now >= turn.started + self.delays(turn).overdue {
            let (member, protocol) = (turn.member, turn.first_protocol);
            self.turns[index].phase = Phase::Overdue;
            self.check_health_if_silent(index, actions);
            actions.push(Action::Probe { member, protocol, duplicate_from: None });
        }
        if self.repeat_due(&self.turns[index]).is_some_and(|due| due <= now) {
            self.check_health_if_silent(index, actions);
            self.repeat(now, index, actions);
        }
    }

    /// Says whether the turn has just timed out.
    pub(super) fn time_out_if_due(&mut self, now: Instant, index: usize) -> bool {
        let turn = &self.turns[index];
        if !turn.is_open() || now < turn.deadline {
            return false;
        }
        let why =
            if turn.phase == Phase::Malformed { "the reply is malformed" } else { "i/o timeout" };
        self.note_failure(turn.member, turn.first_protocol, why);
        if self.turns[index].has_replied {
            self.accept_partial_reply(index);
            self.turns[index].phase = Phase::Replied;
        } else {
            self.turns[index].phase = Phase::TimedOut;
        }
        true
    }

    pub(super) fn note_failure(&mut self, member: usize, protocol: Protocol, why: &str) {
        let text = format!("read {} {}: {why}", protocol.as_str(), self.name_of(member));
        self.last_error = Some(ForwardError::Network(text.into()));
    }

    fn check_health_if_silent(&self, index: usize, actions: &mut Actions) {
        let turn = &self.turns[index];
        if !turn.is_looping && self.member(turn).upstream.health.replies() == turn.replies_before {
            actions.push(Action::Check {
                member: turn.member,
                since: turn.last_sent,
                was_refused: false,
            });
        }
    }

    /// Read afresh each time, so that the delays follow the upstream's latest round trips.
    fn delays(&self, turn: &Turn) -> Delays {
        let upstream = &self.member(turn).upstream;
        let Delays { overdue, repeat } = upstream.health.delays();
        let floor = match (turn.mode.protocol, upstream.endpoint.scheme) {
            (Protocol::Udp, _) => Duration::ZERO,
            (Protocol::Tcp, Scheme::Dns | Scheme::Tls) => {
                let round_trip = upstream.health.round_trip().unwrap_or_default();
                (HANDSHAKE_ROUND_TRIPS * round_trip).min(MAX_HANDSHAKE_DELAY)
            }
            // Each query has its own stream, so a repeat helps only if the connection is dead.
            (Protocol::Tcp, Scheme::Https | Scheme::Quic) => MAX_HANDSHAKE_DELAY,
        };
        Delays { overdue: overdue.max(floor), repeat: repeat.max(floor) }
    }

    pub(super) fn repeat_gap(&self, turn: &Turn) -> Duration {
        self.delays(turn).repeat.max(self.settings.timeout / REPEAT_GAPS_PER_TURN)
    }

    pub(super) fn malformed_deadline(&self, turn: &Turn) -> Instant {
        turn.last_sent + self.delays(turn).overdue
    }

    /// When the next repeat may leave, if the turn has one left.
    fn repeat_due(&self, turn: &Turn) -> Option<Instant> {
        let most = if self.has_udp(turn) { MAX_REPEATS } else { MAX_STREAM_REPEATS };
        let has_one_left = turn.repeats < most && turn.number == 1 || turn.has_extra_repeat;
        // When upstreams are raced, asking the next upstream serves as the first repeat.
        let is_raced = !self.is_ordered() && self.question.route.members.len() > 1;
        let wait = match turn.repeats {
            0 if !is_raced => self.delays(turn).repeat,
            _ => self.repeat_gap(turn),
        };
        let is_waiting = matches!(turn.phase, Phase::Waiting | Phase::Overdue) && !turn.is_looping;
        (is_waiting && has_one_left).then(|| turn.last_sent + wait)
    }

    fn repeat(&mut self, now: Instant, index: usize, actions: &mut Actions) {
        let turn = &self.turns[index];
        let is_silent = self.member(turn).upstream.health.state() >= HealthState::Silent;
        if is_silent && (turn.is_trial || !turn.has_extra_repeat) || self.attempts_are_echoed() {
            return;
        }
        let Some(leaves_at) = self.question.route.limits.departure(now, REPEAT_QUEUE) else {
            return;
        };
        let (member, mode, lane) =
            (turn.member, self.mode_for_repeat(turn), Lane::AliveSince(turn.last_sent));
        let replies = self.member(turn).upstream.health.replies();
        let turn = &mut self.turns[index];
        turn.replies_before = replies;
        if turn.repeats == 0 && turn.number == 1 && turn.first_protocol == Protocol::Tcp {
            // The first attempt may have been waiting behind another query all along.
            turn.deadline = now + self.settings.timeout;
        }
        (turn.repeats, turn.has_extra_repeat) = (turn.repeats.saturating_add(1), false);
        turn.note_sent(mode, leaves_at);
        self.send(now, NewAttempt { member, mode, lane, leaves_at }, actions);
        if self.turns[index].repeats == MAX_REPEATS {
            self.try_tcp_too(now, index, actions);
        }
    }

    fn try_tcp_too(&mut self, now: Instant, index: usize, actions: &mut Actions) {
        let turn = &self.turns[index];
        let (member, mode) =
            (turn.member, SendMode { protocol: Protocol::Tcp, form: Form::AsAsked });
        if !turn.tried.has_any_over(Protocol::Tcp)
            && self.member(turn).upstream.health.take_trial(now, Trial::OverTcp)
            && let Some(leaves_at) = self.question.route.limits.departure(now, REPEAT_QUEUE)
        {
            self.turns[index].note_sent(mode, leaves_at);
            self.send(now, NewAttempt { member, mode, lane: Lane::Idle, leaves_at }, actions);
        }
    }

    /// Varies the protocol or EDNS form where that is cheap, in case the path drops one of them.
    fn mode_for_repeat(&self, turn: &Turn) -> SendMode {
        let SendMode { protocol, form } = turn.mode;
        let udp = |form| SendMode { protocol: Protocol::Udp, form };
        let has_tried_tcp = turn.tried.has_any_over(Protocol::Tcp);
        match (protocol, turn.tcp) {
            _ if !self.has_udp(turn) => turn.mode,
            (Protocol::Tcp, Tcp::Needed) if turn.repeats > 0 && self.may_try_full_size(turn) => {
                udp(Form::FullSize)
            }
            (Protocol::Tcp, Tcp::Needed) => turn.mode,
            _ if self.has_tcp_client && !has_tried_tcp => {
                SendMode { protocol: Protocol::Tcp, form }
            }
            _ if form == Form::AsAsked && turn.repeats % 2 == 1 => udp(Form::Minimal),
            // UDP even if the turn began with TCP, which a firewall may be dropping.
            _ => udp(form),
        }
    }

    /// Whether the question can and may go to this upstream over UDP.
    pub(super) fn has_udp(&self, turn: &Turn) -> bool {
        let upstream = &self.member(turn).upstream;
        upstream.protocol(Protocol::Udp) == Protocol::Udp
            && !upstream.link.force_tcp
            && self.question.bytes.len() <= SAFE_UDP_SIZE.into()
    }

    /// Whether a truncated reply might fit if the query advertised a larger EDNS size.
    pub(super) fn may_try_full_size(&self, turn: &Turn) -> bool {
        let has_tried = |form| turn.tried.has(SendMode { protocol: Protocol::Udp, form });
        let has_been_shrunk = has_tried(Form::Minimal) && self.question.differs_in(Form::Minimal);
        !has_tried(Form::FullSize)
            && !has_tried(Form::WithoutEdns)
            && (has_been_shrunk || self.question.differs_in(Form::FullSize))
    }

    /// When there is next something to do for a turn.
    pub(super) fn next_deadline(&self, now: Instant, turn: &Turn) -> Option<Instant> {
        let step = match turn.phase {
            Phase::TimedOut | Phase::Unreachable | Phase::Replied => return None,
            _ if turn.is_looping => None,
            Phase::Waiting => Some(turn.started + self.delays(turn).overdue),
            // A repeat that is due but was not sent is tried again after a gap.
            Phase::Overdue => self
                .repeat_due(turn)
                .map(|due| if due > now { due } else { now + self.repeat_gap(turn) }),
            Phase::Malformed => Some(self.malformed_deadline(turn)).filter(|&until| until > now),
            Phase::Failing => None,
        };
        earlier(step, Some(turn.deadline))
    }
}
