//! The forwarder's side of probes and health checks: it sends the monitor's queries, and handles
//! the probes that come in.

use std::time::{Duration, Instant};

use super::exchange::{Event, Exchange, Goal, Order, Settings, for_foreign_probe};
use super::pending::{Pending, Purpose};
use super::{Answer, Forwarder, MessageKind, QuerySource, Question};
use crate::dns::wire::{Query, header};
use crate::upstream::internal_query::InternalQuery;
use crate::upstream::limits::QueueLimit;
use crate::upstream::loops::Arrival;
use crate::upstream::probe_name::Nonce;
use crate::upstream::route::Members;
use crate::upstream::transport::{Lane, Network};

/// Shorter than a probe's life, so that its sender hears of a silent branch in time.
const RELAY_TIMEOUT: Duration = Duration::from_millis(1500);
/// Longer than a client's query may wait under `max_qps`, so that clients cannot keep a loop from
/// being found.
const INTERNAL_QUEUE: QueueLimit =
    QueueLimit { common: Duration::from_secs(5), express: Some(Duration::from_secs(5)) };
/// Short, because any client can make up a probe's name.
const RELAY_EXPRESS: Duration = Duration::from_millis(100);

impl<W, N: Network> Forwarder<W, N> {
    /// Does what the monitor has asked for.
    pub(super) fn start_internal_queries(&mut self, now: Instant) {
        while let Some(InternalQuery { nonce, member_ref, query, protocol, lane, timeout }) =
            self.monitor.output.internal_queries.pop_front()
        {
            let Ok(query) = Query::parse(&query) else { continue };
            let goal = Goal::AskOnce(Members::one(member_ref.index), lane);
            let settings = Settings {
                goal,
                order: Order::default(),
                protocol,
                timeout,
                queue_limit: INTERNAL_QUEUE,
            };
            let exchange =
                Exchange::new(now, Question::new(member_ref.route, &query, false), settings);
            let id =
                self.pending.insert(Pending::new(exchange, Purpose::InternalQuery(nonce), None));
            self.internal_queries.insert(nonce, id);
            self.drive(now, id, Event::Tick);
        }
        if std::mem::take(&mut self.monitor.output.has_changes) {
            (0..self.owners.workers())
                .for_each(|worker| self.send_to_worker(worker, MessageKind::Review));
        }
    }

    pub(super) fn finish_internal_query(&mut self, now: Instant, nonce: Nonce, answer: Answer) {
        self.internal_queries.remove(&nonce);
        self.monitor.query_ended(now, nonce, answer.map(|reply| header::rcode(&reply.bytes)));
    }

    /// Takes a query that has a probe's name.
    pub(super) fn on_incoming_probe(
        &mut self,
        now: Instant,
        nonce: Nonce,
        question: Question,
        query_source: QuerySource,
        token: W,
    ) {
        let sent =
            self.internal_queries.get(&nonce).and_then(|&id| self.pending[id].in_flight.first());
        let arrival = Arrival {
            route: &question.route,
            other_views: &question.other_views,
            peer: query_source.peer,
            local: query_source.local,
            id: header::id(&question.bytes),
            sent_as: sent.and_then(|sent| self.network.sent_id_and_port(&sent.handle)),
        };
        match self.monitor.on_incoming_probe(now, nonce, &arrival) {
            Ok(()) => self.relay(now, question, query_source, token),
            Err(error) => self.finished.push_back((token, Err(error))),
        }
        self.start_internal_queries(now);
    }

    fn relay(&mut self, now: Instant, question: Question, query_source: QuerySource, token: W) {
        let permit = match self.permit(question.route.limits.foreign_probes.as_ref(), &query_source)
        {
            Ok(permit) => permit,
            Err(error) => return self.finished.push_back((token, Err(error))),
        };
        let Some(waiter) = self.admit(now, &question, query_source, token, None) else { return };
        let common = self.queue_limit(&question, &waiter);
        let settings = Settings {
            goal: Goal::AskOnce(for_foreign_probe(&question), Lane::Idle),
            order: Order::default(),
            protocol: question.route.options.protocol(query_source.protocol),
            timeout: RELAY_TIMEOUT,
            queue_limit: QueueLimit { common, express: Some(RELAY_EXPRESS) },
        };
        let exchange = Exchange::new(now, question, settings);
        let id = self.pending.insert(Pending::new(exchange, Purpose::Relay, permit));
        self.add_waiter(id, waiter);
        self.drive(now, id, Event::Tick);
    }
}
