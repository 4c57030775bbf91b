//! The forwarder's side of probes and health checks: it carries the monitor's, and meets those
//! that come in.

use std::time::{Duration, Instant};

use super::attempts::Plan;
use super::choice::for_foreign_probe;
use super::exchange::{Exchange, Kind, Purpose};
use super::{Answer, Asker, ForwardError, Forwarder, Letter, Network, Question};
use crate::upstream::monitor::{Arrival, Errand, Meeting, Nonce};
use crate::upstream::route::Members;
use crate::wire::{Query, header};

/// Shorter than a probe's life, so that its sender hears of a silent branch in time.
const RELAY_TIMEOUT: Duration = Duration::from_millis(1500);

impl<W, N: Network> Forwarder<W, N> {
    /// Does what the monitor has asked for.
    pub(super) fn run_errands(&mut self, now: Instant) {
        while let Some(Errand { nonce, seat, query, protocol, timeout }) =
            self.monitor.take_errand()
        {
            let Ok(query) = Query::parse(&query) else { continue };
            let question = Question::new(seat.route, &query, false);
            let mut exchange = Exchange::new(question, Purpose::Errand(nonce), protocol, now);
            exchange.timeout = timeout;
            let id = self.exchanges.insert(exchange);
            self.errands.insert(nonce, id);
            self.send_to_each(now, id, Members::one(seat.index));
        }
        if self.monitor.take_news() {
            (0..self.claims.workers()).for_each(|worker| self.post(worker, Letter::Review));
        }
    }

    pub(super) fn finish_errand(&mut self, now: Instant, nonce: Nonce, answer: Answer) {
        self.errands.remove(&nonce);
        self.monitor.errand_ended(now, nonce, answer.map(|reply| header::rcode(&reply)));
    }

    /// Takes a query that has a probe's name.
    pub(super) fn meet_probe(
        &mut self,
        now: Instant,
        nonce: Nonce,
        question: Question,
        asker: Asker,
        token: W,
    ) {
        let flight = self.errands.get(&nonce).and_then(|&id| {
            self.exchanges[id].attempts.first().and_then(|attempt| attempt.flight.as_ref())
        });
        let arrival = Arrival {
            route: &question.route,
            peer: asker.peer,
            local: asker.local,
            id: header::id(&question.bytes),
            sent_as: flight.and_then(|flight| self.network.imprint(flight)),
        };
        match self.monitor.meet_probe(now, nonce, &arrival) {
            Meeting::Returned => self.finished.push_back((token, Err(ForwardError::ReturnedProbe))),
            Meeting::Repeated => self.finished.push_back((token, Err(ForwardError::RepeatedProbe))),
            Meeting::Foreign => self.relay(now, question, asker, token),
        }
        self.run_errands(now);
    }

    fn relay(&mut self, now: Instant, question: Question, asker: Asker, token: W) {
        let permit = match self.permit(question.route.usage.foreign_probes.as_ref(), &asker) {
            Ok(permit) => permit,
            Err(error) => return self.finished.push_back((token, Err(error))),
        };
        let Some(waiter) = self.admit(now, &question, asker, token, None) else { return };
        let members = for_foreign_probe(&question);
        let protocol = question.route.options.protocol(asker.protocol);
        let mut exchange = Exchange::new(question, Purpose::Relay, protocol, now);
        (exchange.permit, exchange.timeout) = (permit, RELAY_TIMEOUT);
        exchange.add_waiter(waiter);
        let id = self.exchanges.insert(exchange);
        self.send_to_each(now, id, members);
    }

    fn send_to_each(&mut self, now: Instant, id: usize, members: Members) {
        for member in members.iter() {
            self.attempt(now, id, Plan::only(member, Kind::Regular));
        }
        self.advance(now, id);
    }
}
