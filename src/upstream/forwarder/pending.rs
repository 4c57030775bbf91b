//! Running an exchange: feeding it events, and carrying out its actions.

use std::time::Instant;

use smallvec::SmallVec;

use super::abandoned::History;
use super::coalescing::Waiter;
use super::exchange::{Action, Attempt, AttemptNumber, Event, Exchange};
use super::received::{Received, Reply, ReplyClass};
use super::{Forwarder, MONITOR_WORKER, MessageKind, tracing};
use crate::dns::wire::{Class, Flag, Rcode, header};
use crate::support::log;
use crate::trace::Trace;
use crate::upstream::health::{ErrorChange, HealthState, ReplyCode, Sample};
use crate::upstream::limits::permits::Permit;
use crate::upstream::loops::Suspicion;
use crate::upstream::probe_name::Nonce;
use crate::upstream::route::MemberRef;
use crate::upstream::server::Upstream;
use crate::upstream::transport::{AttemptId, Dispatch, Fault, Network};

/// Tables that a flood has grown beyond this are freed once they empty.
pub const USUAL_CAPACITY: usize = 1024;

/// An exchange, with the clients that wait for it and the attempts that it has on the network.
pub struct Pending<W, H> {
    pub exchange: Exchange,
    pub purpose: Purpose,
    /// The exchange's permit under `max_concurrent`.
    pub permit: Option<Permit>,
    pub waiters: SmallVec<[Waiter<W>; 1]>,
    pub in_flight: SmallVec<[InFlight<H>; 1]>,
    /// The earliest time at which a waiter gives up.
    pub first_to_give_up: Option<Instant>,
    /// The time that the exchange's timer is set for.
    pub deadline: Option<Instant>,
    /// Those of the waiters that have one. Nearly always none.
    pub traces: Vec<Trace>,
}

pub enum Purpose {
    /// To get clients an answer from whichever upstream can give one.
    Resolve { hashes: Hashes, history: History },
    /// The clients have their answer. A late reply would show that an upstream has recovered.
    Trial,
    /// To pass on another resolver's probe.
    Relay,
    /// A probe or health check of our own.
    InternalQuery(Nonce),
}

#[derive(Clone, Copy)]
pub struct Hashes {
    pub key: u64,
    pub key_and_variant: u64,
}

pub struct InFlight<H> {
    pub serial: u32,
    pub number: AttemptNumber,
    pub handle: H,
}

impl<W, H> Pending<W, H> {
    #[inline(always)]
    pub fn new(mut exchange: Exchange, purpose: Purpose, permit: Option<Permit>) -> Self {
        let (waiters, in_flight) = Default::default();
        Self {
            traces: exchange.question.trace.take().map_or_else(Vec::new, |trace| vec![trace]),
            exchange,
            purpose,
            permit,
            waiters,
            in_flight,
            first_to_give_up: None,
            deadline: None,
        }
    }
}

impl<W, N: Network> Forwarder<W, N> {
    /// Handles a packet that matches an attempt's socket and ID. `is_cut_off` means that the packet
    /// did not fit in the receive buffer.
    pub fn on_reply(&mut self, now: Instant, from: AttemptId, packet: &[u8], is_cut_off: bool) {
        let Some((id, attempt)) = self.find(from) else { return };
        let pending = &self.pending[id];
        let question = &pending.exchange.question;
        let received = Received::judge(question, attempt.protocol, packet, is_cut_off);
        question.route.members[attempt.member].upstream.health.heard();
        if let Received::Reply(reply) | Received::Truncated(reply) = &received {
            record_reply(now, pending, &attempt, reply);
        }
        for trace in &pending.traces {
            tracing::note_packet(trace, now, from.serial, &received);
        }
        if question.tap.is_some() {
            self.show_to_tap(id, &attempt, Some(packet));
        }
        self.drive(now, id, Event::Received(attempt.number, received));
        self.start_internal_queries(now);
    }

    pub fn on_fault(&mut self, now: Instant, from: AttemptId, fault: Fault) {
        let Some((id, attempt)) = self.find(from) else { return };
        for trace in &self.pending[id].traces {
            tracing::note_fault(trace, now, from.serial, &fault);
        }
        self.drive(now, id, Event::Fault(attempt.number, fault));
        self.start_internal_queries(now);
    }

    /// An attempt whose reply is still wanted, and the position of its exchange.
    fn find(&self, attempt: AttemptId) -> Option<(usize, Attempt)> {
        let id = attempt.exchange as usize;
        let pending = self.pending.get(id)?;
        let found = pending.in_flight.iter().find(|it| it.serial == attempt.serial)?;
        Some((id, *pending.exchange.attempt(found.number)?))
    }

    pub(super) fn drive(&mut self, now: Instant, id: usize, event: Event) {
        let mut answer = None;
        let mut actions = self.pending[id].exchange.handle(now, event);
        for action in actions.drain(..) {
            match action {
                Action::Send(attempt) => self.send(now, id, &attempt),
                Action::Cancel(number) => {
                    let in_flight = &mut self.pending[id].in_flight;
                    if let Some(position) = in_flight.iter().position(|it| it.number == number) {
                        self.network.forget(in_flight.remove(position).handle);
                    }
                }
                Action::Check { member, since, was_refused } => {
                    let route = self.pending[id].exchange.question.route.clone();
                    let member_ref = MemberRef { route, index: member };
                    if was_refused {
                        member_ref.upstream().health.worsen(HealthState::Unreachable);
                    }
                    if member_ref.upstream().link.max_fails.is_some()
                        && member_ref.upstream().health.claim_checks()
                    {
                        self.send_to_worker(
                            MONITOR_WORKER,
                            MessageKind::Check { member_ref, since },
                        );
                    }
                }
                Action::Probe { member, protocol, duplicate_from } => {
                    let question = &self.pending[id].exchange.question;
                    let suspicion = Suspicion {
                        loops: question.route.members[member].loops.id,
                        name: question.key.name().to_name(),
                        qtype: question.key.qtype,
                        protocol,
                        duplicate_from,
                    };
                    self.send_to_worker(MONITOR_WORKER, MessageKind::Suspect(Box::new(suspicion)));
                }
                Action::Answer(given) => answer = Some(given),
            }
        }
        if let Some(answer) = answer {
            if self.ask_again_for_joiners(now, id, &answer) {
                return;
            }
            self.give_answer(now, id, answer);
        } else if self.pending[id].exchange.may_have_echoes() {
            self.cut_echoes(id);
        }
        match self.pending[id].exchange.wake_at() {
            Some(_) => self.set_alarm(id),
            None => self.remove(id),
        }
    }

    fn send(&mut self, now: Instant, id: usize, attempt: &Attempt) {
        let Pending { exchange, purpose, in_flight, traces, .. } = &mut self.pending[id];
        match purpose {
            Purpose::Resolve { .. } if !in_flight.is_empty() => {
                exchange.question.route.totals.hedged.inc()
            }
            Purpose::InternalQuery(nonce) => self.monitor.checks.left(now, *nonce),
            Purpose::Resolve { .. } | Purpose::Trial | Purpose::Relay => {}
        }
        self.last_serial = self.last_serial.wrapping_add(1);
        for trace in traces.iter() {
            tracing::note_attempt(trace, self.last_serial, &exchange.question.route, attempt);
        }
        let dispatch = Dispatch {
            attempt: AttemptId { exchange: id as u32, serial: self.last_serial },
            upstream: &exchange.question.route.members[attempt.member].upstream,
            protocol: attempt.protocol,
            lane: attempt.lane,
            query: &exchange.question.in_form(attempt.form),
        };
        let handle = self.network.send(now, dispatch);
        in_flight.push(InFlight { serial: self.last_serial, number: attempt.number, handle });
        if self.pending[id].exchange.question.tap.is_some() {
            self.show_to_tap(id, attempt, None);
        }
    }

    pub(super) fn forget_attempts(&mut self, id: usize) {
        while let Some(attempt) = self.pending[id].in_flight.pop() {
            self.network.forget(attempt.handle);
        }
    }

    /// The exchange must have given its answer.
    pub(super) fn remove(&mut self, id: usize) {
        self.forget_attempts(id);
        self.pending.remove(id);
        if self.pending.is_empty() && self.pending.capacity() > USUAL_CAPACITY {
            (self.pending, self.by_question, self.by_key, self.timers) = Default::default();
        }
    }
}

/// Adds a reply to its upstream's health and metrics.
fn record_reply<W, H>(now: Instant, pending: &Pending<W, H>, attempt: &Attempt, reply: &Reply) {
    let question = &pending.exchange.question;
    let member = &question.route.members[attempt.member];
    let (upstream, round_trip) =
        (&member.upstream, now.saturating_duration_since(attempt.leaves_at));
    match pending.purpose {
        Purpose::InternalQuery(_) => return upstream.health.note_own_reply(now, round_trip),
        Purpose::Relay => {
            upstream.metrics.replied(reply.rcode, round_trip);
            return upstream.health.note_own_reply(now, round_trip);
        }
        Purpose::Resolve { .. } | Purpose::Trial => {
            upstream.metrics.replied(reply.rcode, round_trip)
        }
    }
    let code = match reply.class {
        ReplyClass::Answer | ReplyClass::Denial => ReplyCode::Sound,
        ReplyClass::BareError if reply.rcode == Rcode::REFUSED => ReplyCode::AccessDenied,
        ReplyClass::Error | ReplyClass::BareError | ReplyClass::Lame => {
            ReplyCode::Error(reply.rcode)
        }
    };
    let key = &question.key;
    let is_ordinary = key.qclass == Class::IN
        && !key.qtype.is_transfer()
        && header::flag(&question.bytes, Flag::RecursionDesired);
    // Errors from a looping upstream are our own doing, and the loop is logged separately.
    let counts =
        is_ordinary && (code == ReplyCode::Sound || !member.loops.covers(key.name(), key.qtype));
    let sample = Sample {
        round_trip,
        code: counts.then_some(code),
        question: (is_ordinary && code == ReplyCode::Sound).then_some((key.name(), key.qtype)),
    };
    if let Some(change) = upstream.health.note_reply(now, sample) {
        log_error_change(change, upstream, &member.source);
    }
}

#[cold]
fn log_error_change(change: ErrorChange, upstream: &Upstream, source: &str) {
    match change {
        ErrorChange::Began(error) => {
            log::warning!("plugin/forward: upstream {upstream} ({source}) {error}");
        }
        ErrorChange::Ended => {
            log::info!("plugin/forward: upstream {upstream} ({source}) answers again")
        }
    }
}
