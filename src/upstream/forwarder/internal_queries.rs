//! The forwarder's side of probes and health checks: it carries the monitor's, and meets those
//! that come in.

use std::time::{Duration, Instant};

use super::exchange::{Event, Exchange, Goal, Order, Settings, for_foreign_probe};
use super::monitor::Meeting;
use super::pending::{Pending, Purpose};
use super::{Answer, Asker, ForwardError, Forwarder, Letter, Question};
use crate::dns::wire::{Query, header};
use crate::upstream::internal_query::Errand;
use crate::upstream::limits::Patience;
use crate::upstream::loops::Arrival;
use crate::upstream::probe_name::Nonce;
use crate::upstream::route::Members;
use crate::upstream::transport::{Lane, Network};

/// Shorter than a probe's life, so that its sender hears of a silent branch in time.
const RELAY_TIMEOUT: Duration = Duration::from_millis(1500);
/// Longer than a client's query may wait under `max_qps`, so that clients cannot keep a loop from
/// being found.
const ERRAND_QUEUE: Patience =
    Patience { common: Duration::from_secs(5), express: Some(Duration::from_secs(5)) };
/// Short, because any client can make up a probe's name.
const RELAY_EXPRESS: Duration = Duration::from_millis(100);

impl<W, N: Network> Forwarder<W, N> {
    /// Does what the monitor has asked for.
    pub(super) fn run_errands(&mut self, now: Instant) {
        while let Some(Errand { nonce, seat, query, protocol, lane, timeout }) =
            self.monitor.take_errand()
        {
            let Ok(query) = Query::parse(&query) else { continue };
            let goal = Goal::AskOnce(Members::one(seat.index), lane);
            let settings = Settings {
                goal,
                order: Order::default(),
                protocol,
                timeout,
                queue_limit: ERRAND_QUEUE,
            };
            let exchange = Exchange::new(now, Question::new(seat.route, &query, false), settings);
            let id = self.pending.insert(Pending::new(exchange, Purpose::Errand(nonce), None));
            self.errands.insert(nonce, id);
            self.drive(now, id, Event::Tick);
        }
        if self.monitor.take_news() {
            (0..self.claims.workers()).for_each(|worker| self.post(worker, Letter::Review));
        }
    }

    pub(super) fn finish_errand(&mut self, now: Instant, nonce: Nonce, answer: Answer) {
        self.errands.remove(&nonce);
        self.monitor.errand_ended(now, nonce, answer.map(|reply| header::rcode(&reply.bytes)));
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
        let sent = self.errands.get(&nonce).and_then(|&id| self.pending[id].in_flight.first());
        let arrival = Arrival {
            route: &question.route,
            peer: asker.peer,
            local: asker.local,
            id: header::id(&question.bytes),
            sent_as: sent.and_then(|sent| self.network.sent_id_and_port(&sent.handle)),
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
        let common = self.queue_limit(&question, &waiter);
        let settings = Settings {
            goal: Goal::AskOnce(for_foreign_probe(&question), Lane::Idle),
            order: Order::default(),
            protocol: question.route.options.protocol(asker.protocol),
            timeout: RELAY_TIMEOUT,
            queue_limit: Patience { common, express: Some(RELAY_EXPRESS) },
        };
        let exchange = Exchange::new(now, question, settings);
        let id = self.pending.insert(Pending::new(exchange, Purpose::Relay, permit));
        self.add_waiter(id, waiter);
        self.drive(now, id, Event::Tick);
    }
}
