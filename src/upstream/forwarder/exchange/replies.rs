//! What a packet or a network error does to a turn, and which reply is the best so far.

use std::time::{Duration, Instant};

use super::turn::{Phase, SendMode, Tcp};
use super::{Action, Actions, Attempt, AttemptNumber, AttemptState, Exchange, Goal, NewAttempt};
use crate::dns::wire::{Protocol, Rcode, Section, header};
use crate::upstream::forwarder::question::Form;
use crate::upstream::forwarder::received::{Received, Reply, ReplyClass};
use crate::upstream::forwarder::{ForwardError, UpstreamReply};
use crate::upstream::limits::QueueLimit;
use crate::upstream::route::backup::Provenance;
use crate::upstream::transport::{Fault, Lane};

/// A long wait, to resend a query that passed `max_qps` once but met a closing connection.
const RESEND_QUEUE: QueueLimit = QueueLimit { common: Duration::from_secs(5), express: None };
/// A larger reply is passed on at once, since thousands of exchanges may each hold a reply.
const MAX_HELD_SIZE: usize = 4096;

pub struct BestReply {
    pub reply: UpstreamReply,
    pub rank: ReplyRank,
    pub member: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReplyRank {
    /// The response code is listed in `failover`.
    Failover,
    /// Truncated or repaired. The complete reply may still come.
    Partial,
    /// Any other error. From this rank up, no later upstream is asked.
    Error,
    /// An answer, NXDOMAIN or NODATA.
    Valid,
}

impl BestReply {
    pub fn is_denial_from_backup(&self) -> bool {
        let UpstreamReply { bytes, provenance } = &self.reply;
        provenance.backup.is_some() && header::count(bytes, Section::Answer) == 0
    }
}

impl Exchange {
    pub(super) fn on_packet(
        &mut self,
        now: Instant,
        number: AttemptNumber,
        received: Received,
        actions: &mut Actions,
    ) {
        let Some(&attempt) = self.attempt(number) else { return };
        let Some(index) = self.turn_of(attempt.member) else { return };
        let takes_any_reply = self.has_answered || matches!(self.settings.goal, Goal::AskOnce(..));
        match received {
            Received::Malformed { .. } if takes_any_reply => {}
            Received::Malformed { repaired, wants_tcp } => {
                self.on_malformed(now, index, &attempt, repaired, wants_tcp, actions);
            }
            Received::Reply(reply) | Received::Truncated(reply) if takes_any_reply => {
                // The sender of a probe must hear of a SERVFAIL on any branch.
                let is_inconclusive = reply.rcode == Rcode::SERVFAIL;
                self.keep(
                    index,
                    reply,
                    if is_inconclusive { ReplyRank::Error } else { ReplyRank::Failover },
                );
                self.turns[index].phase = Phase::Replied;
            }
            Received::Reply(reply) => self.on_reply(now, index, number, reply, actions),
            Received::Truncated(reply) => {
                self.end_attempt(number, actions);
                self.keep(index, reply, ReplyRank::Partial);
                self.on_truncated(now, index, &attempt, actions);
            }
        }
    }

    fn on_reply(
        &mut self,
        now: Instant,
        index: usize,
        number: AttemptNumber,
        reply: Reply,
        actions: &mut Actions,
    ) {
        let turn = &mut self.turns[index];
        let (member, was_open, is_looping) = (turn.member, turn.is_open(), turn.is_looping);
        (turn.phase, turn.has_replied) = (Phase::Replied, true);
        let is_loop_error = is_looping
            && (reply.rcode == Rcode::SERVFAIL
                || self.has_cut_echo && reply.rcode == Rcode::REFUSED);
        if is_loop_error {
            self.last_error = Some(ForwardError::Loop(self.name_of(member)));
            return self.end_attempt(number, actions);
        }
        let rank = self.rank(member, &reply);
        let is_first_choice = self.settings.order.is_first(member);
        if rank == ReplyRank::Valid && is_first_choice
            || rank >= ReplyRank::Error && reply.bytes.len() > MAX_HELD_SIZE
        {
            let reply = self.with_provenance(index, reply);
            self.answer(now, Ok(reply), actions);
            return;
        }
        self.end_attempt(number, actions);
        self.keep(index, reply, rank);
        if rank < ReplyRank::Valid && was_open && !is_looping && self.has_attempt_at(member) {
            self.turns[index].phase = Phase::Failing;
        } else {
            self.accept_partial_reply(index);
        }
    }

    fn rank(&self, member: usize, reply: &Reply) -> ReplyRank {
        let failover = &self.question.route.options.failover;
        // glibc goes on to its next server after these, as it does after SERVFAIL.
        let is_like_servfail = reply.class == ReplyClass::Lame || reply.rcode == Rcode::NOTIMP;
        let fails_over = failover.contains(&reply.rcode)
            || is_like_servfail && failover.contains(&Rcode::SERVFAIL);
        // A partial answer shows that the name exists, so another upstream's denial must not win.
        let partial = self.best.as_ref().filter(|best| best.rank == ReplyRank::Partial);
        match reply.class {
            _ if fails_over => ReplyRank::Failover,
            ReplyClass::Answer => ReplyRank::Valid,
            ReplyClass::Denial if partial.is_none_or(|best| best.member == member) => {
                ReplyRank::Valid
            }
            _ if partial.is_some() => ReplyRank::Failover,
            ReplyClass::Denial | ReplyClass::Error | ReplyClass::BareError | ReplyClass::Lame => {
                ReplyRank::Error
            }
        }
    }

    /// Keeps a reply if it beats the best so far. Among failover errors, the latest wins.
    fn keep(&mut self, index: usize, reply: Reply, rank: ReplyRank) {
        let member = self.turns[index].member;
        let is_better = self.best.as_ref().is_none_or(|best| {
            let is_earlier = || self.settings.order.before(best.member).has(member);
            match rank.min(best.rank) {
                ReplyRank::Failover => rank >= best.rank,
                _ if rank != best.rank => rank > best.rank,
                _ => member == best.member || is_earlier(),
            }
        });
        if is_better {
            let reply = self.with_provenance(index, reply);
            self.best = Some(Box::new(BestReply { reply, rank, member }));
        }
    }

    fn with_provenance(&self, index: usize, reply: Reply) -> UpstreamReply {
        let provenance = Provenance {
            backup: self.turns[index].backup.clone(),
            is_bare_error: reply.class == ReplyClass::BareError,
            upstream: self.question.route.members[self.turns[index].member].upstream.address_id,
            asked: Some(self.turns[index].started),
        };
        UpstreamReply { bytes: reply.bytes, provenance }
    }

    /// Settles for an upstream's truncated or repaired reply, since it will give no better one.
    pub(super) fn accept_partial_reply(&mut self, index: usize) {
        let turn = &self.turns[index];
        // A UDP client can use a truncated reply, or come back over TCP. A TCP client cannot.
        let is_of_use = turn.phase == Phase::Malformed || self.is_ordered() && !self.has_tcp_client;
        let is_from_member = |best: &&mut Box<BestReply>| {
            best.member == turn.member && best.rank == ReplyRank::Partial
        };
        if let Some(best) = self.best.as_mut().filter(is_from_member).filter(|_| is_of_use) {
            best.rank = ReplyRank::Valid;
        }
    }

    fn on_truncated(
        &mut self,
        now: Instant,
        index: usize,
        attempt: &Attempt,
        actions: &mut Actions,
    ) {
        let turn = &mut self.turns[index];
        turn.has_replied = true;
        if turn.tcp == Tcp::Optional {
            // The fetch over TCP is a query of its own, with its own time and repeats.
            (turn.tcp, turn.repeats, turn.number) = (Tcp::Needed, 0, 1);
            (turn.phase, turn.deadline) = (Phase::Overdue, now + self.settings.timeout);
            let form = if attempt.form == Form::WithoutEdns { attempt.form } else { Form::AsAsked };
            if self.send_as(now, index, SendMode { protocol: Protocol::Tcp, form }, actions) {
                return;
            }
        }
        self.continue_without_tcp(now, index, actions);
    }

    /// After a truncated reply, tries a larger UDP size or ends the turn, unless TCP is pending.
    fn continue_without_tcp(&mut self, now: Instant, index: usize, actions: &mut Actions) {
        let (turn, full_size) =
            (&self.turns[index], SendMode { protocol: Protocol::Udp, form: Form::FullSize });
        let may_bring_more = |it: &Attempt| {
            it.member == turn.member && (it.protocol == Protocol::Tcp || it.form == Form::FullSize)
        };
        if !turn.is_open() || self.attempts.iter().any(may_bring_more) {
            return;
        }
        if !(self.may_try_full_size(turn) && self.send_as(now, index, full_size, actions)) {
            self.turns[index].phase = Phase::Replied;
            self.accept_partial_reply(index);
        }
    }

    /// Keeps the attempt open, since a valid reply may follow, and tries another mode at once.
    fn on_malformed(
        &mut self,
        now: Instant,
        index: usize,
        attempt: &Attempt,
        repaired: Option<Reply>,
        wants_tcp: bool,
        actions: &mut Actions,
    ) {
        let has_edns = attempt.form == Form::FullSize
            || *self.question.in_form(attempt.form) != *self.question.in_form(Form::WithoutEdns);
        // Use a repaired reply only for a query without EDNS, as a stub resolver would have sent.
        let repaired = repaired.filter(|_| !has_edns);
        let is_repaired = repaired.is_some();
        if let Some(reply) = repaired {
            self.keep(index, reply, ReplyRank::Partial);
        }
        let found = self.attempts.iter_mut().find(|it| it.number == attempt.number);
        let is_first = found.is_some_and(|it| {
            std::mem::replace(&mut it.state, AttemptState::Malformed) != AttemptState::Malformed
        });
        let turn = &mut self.turns[index];
        turn.has_replied = true;
        if !turn.is_open() {
            (turn.phase, turn.deadline) = (Phase::Overdue, now + self.settings.timeout);
        }
        let mode = |protocol, form| SendMode { protocol, form };
        let without_edns = mode(attempt.protocol, Form::WithoutEdns);
        let other_protocol = match attempt.protocol {
            Protocol::Udp => Some(Protocol::Tcp).filter(|_| turn.tcp != Tcp::Failed),
            Protocol::Tcp => Some(Protocol::Udp).filter(|_| self.has_udp(&self.turns[index])),
        };
        let mut others =
            [has_edns.then_some(without_edns), other_protocol.map(|it| mode(it, attempt.form))];
        // Try the other protocol first if dropping EDNS would lose options that affect the answer.
        if wants_tcp || !self.question.variant.content.is_empty() {
            others.reverse();
        }
        let untried = others.into_iter().flatten().find(|&mode| !self.turns[index].tried.has(mode));
        let goes_on =
            !is_first || untried.is_some_and(|mode| self.send_as(now, index, mode, actions));
        let is_awaited =
            |it: &Attempt| it.member == attempt.member && it.state != AttemptState::Malformed;
        if is_repaired || !goes_on && !self.attempts.iter().any(is_awaited) {
            self.turns[index].phase = Phase::Malformed;
        }
    }

    pub(super) fn on_fault(
        &mut self,
        now: Instant,
        number: AttemptNumber,
        fault: Fault,
        actions: &mut Actions,
    ) {
        let Some(&Attempt { member, protocol, form, .. }) = self.attempt(number) else { return };
        let Some(index) = self.turn_of(member) else { return };
        self.end_attempt(number, actions);
        match fault {
            Fault::Stale => {
                if let Some(leaves_at) = self.question.route.limits.departure(now, RESEND_QUEUE) {
                    let (mode, lane) = (SendMode { protocol, form }, Lane::AliveSince(now));
                    self.send(now, NewAttempt { member, mode, lane, leaves_at }, actions);
                }
            }
            Fault::Failed(why) => {
                self.note_failure(member, protocol, &why);
                if self.has_answered || matches!(self.settings.goal, Goal::AskOnce(..)) {
                    self.turns[index].phase = Phase::Unreachable;
                } else if self.turns[index].is_open() {
                    self.on_refusal(now, index, protocol, actions);
                }
            }
        }
    }

    fn on_refusal(
        &mut self,
        now: Instant,
        index: usize,
        protocol: Protocol,
        actions: &mut Actions,
    ) {
        let turn = &self.turns[index];
        let (member, had_tcp) = (turn.member, turn.tcp);
        if protocol == Protocol::Tcp && self.has_udp(turn) {
            let turn = &mut self.turns[index];
            (turn.tcp, turn.mode.protocol) = (Tcp::Failed, Protocol::Udp);
            let is_truncated = had_tcp == Tcp::Needed;
            let (mode, has_tried_udp) = (turn.mode, turn.tried.has_any_over(Protocol::Udp));
            if is_truncated {
                return self.continue_without_tcp(now, index, actions);
            }
            if !has_tried_udp && self.send_as(now, index, mode, actions) {
                return;
            }
        }
        let is_awaited = |it: &Attempt| it.member == member && it.state != AttemptState::Malformed;
        if self.attempts.iter().any(is_awaited) {
            return;
        }
        if self.has_attempt_at(member) {
            return self.after_malformed_replies(now, index, actions);
        }
        let turn = &mut self.turns[index];
        if turn.has_replied {
            turn.phase = Phase::Replied;
            return self.accept_partial_reply(index);
        }
        turn.phase = Phase::Unreachable;
        if !turn.is_looping {
            actions.push(Action::Check { member, since: turn.started, was_refused: true });
        }
    }

    /// Every remaining attempt got a malformed packet, and the other protocol has failed.
    fn after_malformed_replies(&mut self, now: Instant, index: usize, actions: &mut Actions) {
        let turn = &self.turns[index];
        let without_edns = SendMode { protocol: turn.mode.protocol, form: Form::WithoutEdns };
        let is_left = !turn.tried.has(without_edns) && self.question.differs_in(Form::WithoutEdns);
        if !(is_left && self.send_as(now, index, without_edns, actions)) {
            self.turns[index].phase = Phase::Malformed;
        }
    }

    /// Sends in this mode now, and uses it for later repeats. False if `max_qps` has no room.
    fn send_as(
        &mut self,
        now: Instant,
        index: usize,
        mode: SendMode,
        actions: &mut Actions,
    ) -> bool {
        let Some(leaves_at) = self.question.route.limits.departure(now, self.settings.queue_limit)
        else {
            return false;
        };
        let turn = &mut self.turns[index];
        // An earlier attempt over TCP may be stuck on its connection.
        let has_tried_tcp = turn.tried.has_any_over(Protocol::Tcp);
        let lane = if has_tried_tcp { Lane::AliveSince(turn.started) } else { Lane::Shared };
        (turn.mode, turn.deadline) = (mode, turn.deadline + (leaves_at - now));
        turn.note_sent(mode, leaves_at);
        let member = turn.member;
        self.send(now, NewAttempt { member, mode, lane, leaves_at }, actions);
        true
    }

    fn has_attempt_at(&self, member: usize) -> bool {
        self.attempts.iter().any(|attempt| attempt.member == member)
    }

    fn end_attempt(&mut self, number: AttemptNumber, actions: &mut Actions) {
        self.attempts.retain(|attempt| attempt.number != number);
        actions.push(Action::Cancel(number));
    }
}
