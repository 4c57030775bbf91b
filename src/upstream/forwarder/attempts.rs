//! Sending a query to one upstream, and the ways in which that can fail.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::exchange::{Attempt, Kind, Purpose};
use super::{
    Dispatch, Fault, ForwardError, Forwarder, Lane, Letter, MONITOR_WORKER, Network, Ticket,
};
use crate::upstream::health::{MAX_HEDGE, Standing};
use crate::upstream::meters;
use crate::upstream::route::Seat;
use crate::upstream::usage::Patience;
use crate::wire::{Protocol, SAFE_UDP_SIZE};

/// How long a query may wait for its turn under `max_qps`. The fewer its client has pending, the
/// longer it may, up to twice this, so that a queue that one client keeps full has room for others.
const CLIENT_QUEUE: Duration = Duration::from_secs(1);
/// Our own may wait longer still, so that clients cannot keep a loop from being found.
const ERRAND_QUEUE: Patience =
    Patience { common: Duration::from_secs(5), express: Some(Duration::from_secs(5)) };
/// For a query that has had one turn already, on a connection that the server was closing.
const RESEND_QUEUE: Patience = Patience { express: None, ..ERRAND_QUEUE };
/// Short, because any client can make up a probe's name.
const RELAY_EXPRESS: Duration = Duration::from_millis(100);

/// An attempt that is to be made.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub member: usize,
    pub kind: Kind,
    pub looping: bool,
    /// Whether there is no other upstream to hedge with.
    pub alone: bool,
}

impl Plan {
    pub fn only(member: usize, kind: Kind) -> Self {
        Self { member, kind, looping: false, alone: true }
    }
}

impl<W, N: Network> Forwarder<W, N> {
    /// Says whether `max_qps` had room for it.
    pub(super) fn attempt(&mut self, now: Instant, id: usize, plan: Plan) -> bool {
        let exchange = &mut self.exchanges[id];
        let route = &exchange.question.route;
        let is_hedge = exchange.attempts.iter().any(|attempt| !attempt.looping);
        let patience = || {
            let held = exchange.waiters.first().map_or(1, |it| self.admission.held_by(it.share));
            let common = CLIENT_QUEUE + CLIENT_QUEUE / held.max(1) as u32;
            match exchange.purpose {
                Purpose::Errand(_) => ERRAND_QUEUE,
                Purpose::Relay => Patience { common, express: Some(RELAY_EXPRESS) },
                _ if plan.kind == Kind::Repeat => {
                    Patience { common: Duration::ZERO, express: None }
                }
                Purpose::Resolve { .. } => Patience { common, express: None },
            }
        };
        let Some(departure) = route.usage.departure(now, patience) else {
            if exchange.attempts.is_empty() && exchange.last_error.is_none() {
                meters::SHED.inc();
                let most = route.options.max_qps.map_or(0, u32::from);
                exchange.last_error = Some(ForwardError::TooFrequent(most));
            }
            return false;
        };

        let upstream = &route.members[plan.member].upstream;
        let needs_stream =
            plan.kind == Kind::Refetch || exchange.question.bytes.len() > SAFE_UDP_SIZE.into();
        let protocol =
            upstream.protocol(if needs_stream { Protocol::Tcp } else { exchange.protocol });
        // A stream resends what is lost by itself, and a second one costs a handshake.
        let is_patient = protocol == Protocol::Tcp && plan.alone;
        let hedge = if is_patient { MAX_HEDGE } else { upstream.health.hedge() };
        let resolves = exchange.resolves();
        if is_hedge && resolves {
            meters::HEDGED.inc();
        }
        self.last_serial = self.last_serial.wrapping_add(1);
        let attempt = Attempt {
            serial: self.last_serial,
            member: plan.member,
            kind: plan.kind,
            protocol,
            lane: if resolves && plan.kind != Kind::Repeat { Lane::Shared } else { Lane::Alone },
            flight: None,
            departure,
            overdue_at: resolves.then(|| departure + hedge),
            deadline: departure + exchange.timeout,
            awaited: upstream.health.standing() == Standing::Healthy,
            looping: plan.looping,
            replies_before: upstream.health.replies(),
        };
        exchange.attempts.push(attempt);
        if departure <= now {
            let index = exchange.attempts.len() - 1;
            self.depart(now, id, index);
        }
        true
    }

    pub(super) fn depart(&mut self, now: Instant, id: usize, index: usize) {
        let exchange = &mut self.exchanges[id];
        let is_first = exchange.resolves() && exchange.progress.attempts == 1;
        let attempt = &mut exchange.attempts[index];
        let dispatch = Dispatch {
            ticket: Ticket { exchange: id as u32, serial: attempt.serial },
            upstream: &exchange.question.route.members[attempt.member].upstream,
            protocol: attempt.protocol,
            lane: attempt.lane,
            is_first: is_first && attempt.kind == Kind::Regular,
            query: &exchange.question.bytes,
        };
        attempt.flight = Some(self.network.send(now, dispatch));
    }

    /// The exchange and the position in it of an attempt that is still in flight.
    pub(super) fn find(&self, ticket: Ticket) -> Option<(usize, usize)> {
        let id = ticket.exchange as usize;
        let attempts = &self.exchanges.get(id)?.attempts;
        Some((id, attempts.iter().position(|attempt| attempt.serial == ticket.serial)?))
    }

    pub(super) fn drop_attempts(&mut self, id: usize, ends: impl Fn(&Attempt<N::Flight>) -> bool) {
        self.exchanges[id].attempts.retain(|attempt| {
            let ends = ends(attempt);
            if let Some(flight) = attempt.flight.take_if(|_| ends) {
                self.network.forget(flight);
            }
            !ends
        });
    }

    pub fn on_fault(&mut self, now: Instant, ticket: Ticket, fault: Fault) {
        let Some((id, index)) = self.find(ticket) else { return };
        let exchange = &mut self.exchanges[id];
        let attempt = &mut exchange.attempts[index];
        match fault {
            Fault::Stale => {
                attempt.lane = Lane::Alone;
                attempt.flight.take().into_iter().for_each(|flight| self.network.forget(flight));
                match exchange.question.route.usage.departure(now, || RESEND_QUEUE) {
                    Some(departure) if departure <= now => self.depart(now, id, index),
                    later => attempt.departure = later.unwrap_or(attempt.deadline),
                }
            }
            Fault::Failed(why) => {
                exchange.progress.unreachable.add(attempt.member);
                self.fail_attempt(id, index, &why);
            }
        }
        self.advance(now, id);
        self.run_errands(now);
    }

    pub(super) fn fail_attempt(&mut self, id: usize, index: usize, why: &str) {
        let exchange = &mut self.exchanges[id];
        let Attempt { serial, member, kind, protocol, looping, .. } = exchange.attempts[index];
        let upstream = &exchange.member(member).upstream;
        let text = format!("read {} {upstream}: {why}", protocol.as_str());
        exchange.last_error = Some(ForwardError::Network(text.into()));
        // With no checks to say that an upstream is down, this is what opens the way to a fallback.
        if exchange.question.route.options.link.max_fails.is_none() {
            exchange.progress.unreachable.add(member);
        }
        // An upstream that has just replied over UDP, or that loops, is alive.
        if exchange.resolves() && kind != Kind::Refetch && !looping {
            let route = exchange.question.route.clone();
            self.have_checked(route, member);
        }
        self.drop_attempts(id, |attempt| attempt.serial == serial);
    }

    pub(super) fn have_checked(&mut self, route: Arc<crate::upstream::Route>, index: usize) {
        let seat = Seat { route, index };
        if seat.upstream().health.claim_checks() {
            self.post(MONITOR_WORKER, Letter::Check(seat));
        }
    }
}
