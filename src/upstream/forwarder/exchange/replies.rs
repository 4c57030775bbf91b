//! What a packet or a network error does to a turn, and which reply is the best so far.

use std::time::{Duration, Instant};

use super::turn::{Phase, Tcp, Way};
use super::{Action, Actions, Attempt, AttemptNumber, AttemptState, Exchange, Goal, NewAttempt};
use crate::dns::wire::{Protocol, Rcode, Section, header};
use crate::upstream::forwarder::question::Form;
use crate::upstream::forwarder::received::{Received, Reply, ReplyClass};
use crate::upstream::forwarder::{ForwardError, UpstreamReply};
use crate::upstream::limits::QueueLimit;
use crate::upstream::route::stand_in::Provenance;
use crate::upstream::transport::{Fault, Lane};

/// For a query that has had one turn under `max_qps` already, on a connection that was closing.
const RESEND_QUEUE: QueueLimit = QueueLimit { common: Duration::from_secs(5), express: None };
/// Thousands of exchanges may each hold a reply. A larger one is passed on at once.
const MAX_HELD_SIZE: usize = 4096;

pub struct BestReply {
    pub reply: UpstreamReply,
    pub rank: ReplyRank,
    pub member: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReplyRank {
    /// Its code is one to fail over on.
    Failover,
    /// It is truncated or repaired, and the whole reply may yet be had.
    Imperfect,
    /// From here on, no later upstream is asked.
    Error,
    /// An answer or a denial.
    Sound,
}

impl BestReply {
    pub fn is_stand_ins_denial(&self) -> bool {
        let UpstreamReply { bytes, provenance } = &self.reply;
        provenance.stand_in.is_some() && header::count(bytes, Section::Answer) == 0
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
        let is_simple = self.has_answered || matches!(self.settings.goal, Goal::AskOnce(..));
        match received {
            Received::Imperfect { .. } if is_simple => {}
            Received::Imperfect { repaired, wants_tcp } => {
                self.on_imperfect(now, index, &attempt, repaired, wants_tcp, actions);
            }
            Received::Reply(reply) | Received::Truncated(reply) if is_simple => {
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
                self.keep(index, reply, ReplyRank::Imperfect);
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
        let is_handed_back = is_looping
            && (reply.rcode == Rcode::SERVFAIL
                || self.has_cut_echo && reply.rcode == Rcode::REFUSED);
        if is_handed_back {
            self.last_error = Some(ForwardError::Loop(self.name_of(member)));
            return self.end_attempt(number, actions);
        }
        let rank = self.rank(member, &reply);
        let is_first_choice = self.settings.order.is_first(member);
        if rank == ReplyRank::Sound && is_first_choice
            || rank >= ReplyRank::Error && reply.bytes.len() > MAX_HELD_SIZE
        {
            let reply = self.with_provenance(index, reply);
            self.answer(now, Ok(reply), actions);
            return;
        }
        self.end_attempt(number, actions);
        self.keep(index, reply, rank);
        if rank < ReplyRank::Sound && was_open && !is_looping && self.has_attempt_at(member) {
            self.turns[index].phase = Phase::Failing;
        } else {
            self.accept_imperfect_reply(index);
        }
    }

    fn rank(&self, member: usize, reply: &Reply) -> ReplyRank {
        let failover = &self.question.route.options.failover;
        // glibc goes on to its next server after these, as it does after SERVFAIL.
        let is_like_servfail = reply.class == ReplyClass::Lame || reply.rcode == Rcode::NOTIMP;
        let fails_over = failover.contains(&reply.rcode)
            || is_like_servfail && failover.contains(&Rcode::SERVFAIL);
        // Part of an answer shows that the name exists, whatever comes after it.
        let partial = self.best.as_ref().filter(|best| best.rank == ReplyRank::Imperfect);
        match reply.class {
            _ if fails_over => ReplyRank::Failover,
            ReplyClass::Answer => ReplyRank::Sound,
            ReplyClass::Denial if partial.is_none_or(|best| best.member == member) => {
                ReplyRank::Sound
            }
            _ if partial.is_some() => ReplyRank::Failover,
            ReplyClass::Denial | ReplyClass::Error | ReplyClass::BareError | ReplyClass::Lame => {
                ReplyRank::Error
            }
        }
    }

    /// Keeps a reply if it beats the one held. Among errors to fail over on, the last counts.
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
            stand_in: self.turns[index].stand_in.clone(),
            is_bare_error: reply.class == ReplyClass::BareError,
        };
        UpstreamReply { bytes: reply.bytes, provenance }
    }

    /// Settles for an upstream's truncated or repaired reply, since it will give no better one.
    pub(super) fn accept_imperfect_reply(&mut self, index: usize) {
        let turn = &self.turns[index];
        // A UDP client can use a truncated reply, or come back over TCP. A TCP client cannot.
        let is_of_use = turn.phase == Phase::Garbled || self.is_ordered() && !self.has_tcp_client;
        let is_its = |best: &&mut Box<BestReply>| {
            best.member == turn.member && best.rank == ReplyRank::Imperfect
        };
        if let Some(best) = self.best.as_mut().filter(is_its).filter(|_| is_of_use) {
            best.rank = ReplyRank::Sound;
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
            if self.try_way(now, index, Way { protocol: Protocol::Tcp, form }, actions) {
                return;
            }
        }
        self.go_on_without_tcp(now, index, actions);
    }

    /// The reply is truncated, and there may be no attempt over TCP left.
    fn go_on_without_tcp(&mut self, now: Instant, index: usize, actions: &mut Actions) {
        let (turn, full_size) =
            (&self.turns[index], Way { protocol: Protocol::Udp, form: Form::FullSize });
        let may_bring_more = |it: &Attempt| {
            it.member == turn.member && (it.protocol == Protocol::Tcp || it.form == Form::FullSize)
        };
        if !turn.is_open() || self.attempts.iter().any(may_bring_more) {
            return;
        }
        if !(self.may_try_full_size(turn) && self.try_way(now, index, full_size, actions)) {
            self.turns[index].phase = Phase::Replied;
            self.accept_imperfect_reply(index);
        }
    }

    /// The true reply may still come, so the attempt goes on. But another way is tried at once.
    fn on_imperfect(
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
        // Only this is what a stub resolver would have got.
        let repaired = repaired.filter(|_| !has_edns);
        let is_repaired = repaired.is_some();
        if let Some(reply) = repaired {
            self.keep(index, reply, ReplyRank::Imperfect);
        }
        let found = self.attempts.iter_mut().find(|it| it.number == attempt.number);
        let is_news = found.is_some_and(|it| {
            std::mem::replace(&mut it.state, AttemptState::Garbled) != AttemptState::Garbled
        });
        let turn = &mut self.turns[index];
        turn.has_replied = true;
        if !turn.is_open() {
            (turn.phase, turn.deadline) = (Phase::Overdue, now + self.settings.timeout);
        }
        let way = |protocol, form| Way { protocol, form };
        let without_edns = way(attempt.protocol, Form::WithoutEdns);
        let other_protocol = match attempt.protocol {
            Protocol::Udp => Some(Protocol::Tcp).filter(|_| turn.tcp != Tcp::Failed),
            Protocol::Tcp => Some(Protocol::Udp).filter(|_| self.has_udp(&self.turns[index])),
        };
        let mut others =
            [has_edns.then_some(without_edns), other_protocol.map(|it| way(it, attempt.form))];
        // Options that may change the answer are given up last.
        if wants_tcp || !self.question.variant.content.is_empty() {
            others.reverse();
        }
        let untried = others.into_iter().flatten().find(|&way| !self.turns[index].tried.has(way));
        let goes_on = !is_news || untried.is_some_and(|way| self.try_way(now, index, way, actions));
        let is_awaited =
            |it: &Attempt| it.member == attempt.member && it.state != AttemptState::Garbled;
        if is_repaired || !goes_on && !self.attempts.iter().any(is_awaited) {
            self.turns[index].phase = Phase::Garbled;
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
                    let (way, lane) = (Way { protocol, form }, Lane::AliveSince(now));
                    self.send(now, NewAttempt { member, way, lane, leaves_at }, actions);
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
            (turn.tcp, turn.way.protocol) = (Tcp::Failed, Protocol::Udp);
            let is_truncated = had_tcp == Tcp::Needed;
            let (way, has_tried_udp) = (turn.way, turn.tried.has_any_over(Protocol::Udp));
            if is_truncated {
                return self.go_on_without_tcp(now, index, actions);
            }
            if !has_tried_udp && self.try_way(now, index, way, actions) {
                return;
            }
        }
        let is_awaited = |it: &Attempt| it.member == member && it.state != AttemptState::Garbled;
        if self.attempts.iter().any(is_awaited) {
            return;
        }
        if self.has_attempt_at(member) {
            return self.after_garbled_attempts(now, index, actions);
        }
        let turn = &mut self.turns[index];
        if turn.has_replied {
            turn.phase = Phase::Replied;
            return self.accept_imperfect_reply(index);
        }
        turn.phase = Phase::Unreachable;
        if !turn.is_looping {
            actions.push(Action::Check { member, since: turn.started, was_refused: true });
        }
    }

    /// Every attempt that is left has drawn an imperfect packet, and the other protocol has failed.
    fn after_garbled_attempts(&mut self, now: Instant, index: usize, actions: &mut Actions) {
        let turn = &self.turns[index];
        let without_edns = Way { protocol: turn.way.protocol, form: Form::WithoutEdns };
        let is_left = !turn.tried.has(without_edns) && self.question.differs_in(Form::WithoutEdns);
        if !(is_left && self.try_way(now, index, without_edns, actions)) {
            self.turns[index].phase = Phase::Garbled;
        }
    }

    /// Asks in another way at once, and repeats in that way from now on. Says whether `max_qps` had room.
    fn try_way(&mut self, now: Instant, index: usize, way: Way, actions: &mut Actions) -> bool {
        let Some(leaves_at) = self.question.route.limits.departure(now, self.settings.queue_limit)
        else {
            return false;
        };
        let turn = &mut self.turns[index];
        // An earlier attempt over TCP may be stuck on its connection.
        let has_tried_tcp = turn.tried.has_any_over(Protocol::Tcp);
        let lane = if has_tried_tcp { Lane::AliveSince(turn.started) } else { Lane::Shared };
        (turn.way, turn.deadline) = (way, turn.deadline + (leaves_at - now));
        turn.note_sent(way, leaves_at);
        let member = turn.member;
        self.send(now, NewAttempt { member, way, lane, leaves_at }, actions);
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
