//! Coalescing: clients with the same question wait for one exchange, and leave when answered.

use std::time::{Duration, Instant};

use rand::RngExt;

use super::abandoned::{ExchangeOutcome, History};
use super::exchange::{Event, Exchange, Goal, Order, Settings, earlier};
use super::pending::{Hashes, Pending, Purpose};
use super::{Answer, ForwardError, Forwarder, QuerySource, Question, UpstreamReply};
use crate::dns::wire::{Message, OptionCode, Rcode, retain_options};
use crate::upstream::health::HealthState;
use crate::upstream::limits::QueueLimit;
use crate::upstream::limits::admission::Share;
use crate::upstream::route::verdicts::UnprovedLoop;
use crate::upstream::transport::Network;

/// How long a query may queue under `max_qps`. A client with few pending queries gets up to twice
/// this, so that it still gets in when another client keeps the queue full.
const CLIENT_QUEUE: Duration = Duration::from_secs(1);
/// How many pending exchanges are sampled to choose a query to shed.
const VICTIM_SAMPLE: usize = 16;

pub struct Waiter<W> {
    pub query_source: QuerySource,
    pub share: Share,
    pub query: Sent,
    pub token: W,
}

/// How the query that was sent relates to a waiter's own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    Own,
    /// The waiter joined, and its query had the same EDNS.
    Alike,
    /// The waiter joined, and its query had another size, another cookie or no EDNS.
    Different,
}

impl<W, N: Network> Forwarder<W, N> {
    /// Starts the exchange for a question that this worker has claimed.
    pub(super) fn begin(
        &mut self,
        now: Instant,
        hashes: Hashes,
        question: Question,
        query_source: QuerySource,
        token: W,
    ) {
        let route = &question.route;
        let permit = match self.permit(route.limits.queries.as_ref(), &query_source) {
            Ok(permit) => permit,
            Err(error) => {
                self.owners.release(hashes.key);
                return self.finished.push_back((token, Err(error)));
            }
        };
        let Some(waiter) = self.admit(now, &question, query_source, token, None) else {
            return self.owners.release(hashes.key);
        };
        let history = self.owners.abandoned.recall(now, hashes.key, route);
        let has_content = !question.variant.content.is_empty();
        let exchange = self.new_exchange(now, question, history, &waiter);
        let id = self.pending.insert(Pending::new(
            exchange,
            Purpose::Resolve { hashes, history },
            permit,
        ));
        self.add_waiter(id, waiter);
        let hash = hashes.key_and_variant;
        self.by_question.insert_unique(hash, (hash, id), |&(hash, _)| hash);
        if has_content {
            self.by_key.insert(hashes.key, id);
        }
        self.drive(now, id, Event::Tick);
    }

    // `Exchange` is large, and inlining saves copying it.
    #[inline(always)]
    fn new_exchange(
        &mut self,
        now: Instant,
        question: Question,
        history: History,
        first: &Waiter<W>,
    ) -> Exchange {
        let route = &question.route;
        let settings = Settings {
            goal: Goal::Resolve(history.hold),
            order: Order::new(route, history.hold, &mut self.rng),
            protocol: route.options.protocol(first.query_source.protocol),
            timeout: route.options.read_timeout,
            queue_limit: QueueLimit { common: self.queue_limit(&question, first), express: None },
        };
        Exchange::new(now, question, settings)
    }

    pub(super) fn queue_limit(&self, question: &Question, waiter: &Waiter<W>) -> Duration {
        match question.route.options.max_qps {
            Some(_) => {
                CLIENT_QUEUE + CLIENT_QUEUE / self.admission.held_by(waiter.share).max(1) as u32
            }
            None => Duration::ZERO,
        }
    }

    #[inline]
    pub(super) fn add_waiter(&mut self, id: usize, waiter: Waiter<W>) {
        let pending = &mut self.pending[id];
        pending.first_to_give_up = earlier(pending.first_to_give_up, waiter.query_source.deadline);
        pending.waiters.push(waiter);
    }

    pub(super) fn join(
        &mut self,
        now: Instant,
        id: usize,
        question: &Question,
        query_source: QuerySource,
        token: W,
    ) {
        if let Some(error) = self.as_echo(id, &query_source) {
            return self.finished.push_back((token, Err(error)));
        }
        let Some(waiter) = self.admit(now, question, query_source, token, Some(id)) else { return };
        if let Some(trace) = &question.trace {
            super::tracing::join(trace, now, &mut self.pending[id]);
        }
        let is_alike = question.records() == self.pending[id].exchange.question.records();
        self.add_waiter(
            id,
            Waiter { query: if is_alike { Sent::Alike } else { Sent::Different }, ..waiter },
        );
        self.note_duplicate(now, id, &query_source);
    }

    /// Returns a loop error if this client's query is our own, echoed by a looping upstream.
    pub(super) fn as_echo(
        &mut self,
        id: usize,
        query_source: &QuerySource,
    ) -> Option<ForwardError> {
        (!query_source.background)
            .then(|| self.pending[id].exchange.cut_echo(query_source.peer.ip()))?
    }

    pub(super) fn note_duplicate(&mut self, now: Instant, id: usize, query_source: &QuerySource) {
        if query_source.background {
            self.set_alarm(id);
        } else {
            self.drive(
                now,
                id,
                Event::Joined { from: query_source.peer.ip(), protocol: query_source.protocol },
            );
        }
    }

    /// Fails the echoes that joined before only looping upstreams were left.
    pub(super) fn cut_echoes(&mut self, id: usize) {
        self.fail_waiters(id, |exchange, waiter| {
            let may_be_echo = waiter.query != Sent::Own && !waiter.query_source.background;
            may_be_echo.then(|| exchange.cut_echo(waiter.query_source.peer.ip()))?
        });
    }

    /// Admits a client's query, if need be by shedding another, but never from exchange `spared`.
    #[inline]
    pub(super) fn admit(
        &mut self,
        now: Instant,
        question: &Question,
        query_source: QuerySource,
        token: W,
        spared: Option<usize>,
    ) -> Option<Waiter<W>> {
        let share = Share::new(query_source.peer.ip(), question.route.id, question.bytes.len());
        if !self.admission.admit(share) {
            if !(self.admission.may_displace(now) && self.displace(now, share, spared)) {
                self.shed(token);
                return None;
            }
            self.admission.take(share);
        }
        self.clients += usize::from(!query_source.background);
        Some(Waiter { query_source, share, query: Sent::Own, token })
    }

    /// Sheds an old query of a client that uses at least as much capacity as the new one.
    fn displace(&mut self, now: Instant, newcomer: Share, spared: Option<usize>) -> bool {
        // After a flood of one name, the slab may be far larger than the few exchanges in it.
        let sample: Vec<_> = match self.pending.len() {
            ..=VICTIM_SAMPLE => self.pending.iter().map(|(id, _)| id).collect(),
            _ => (0..VICTIM_SAMPLE)
                .map(|_| self.rng.random_range(0..self.pending.capacity()))
                .collect(),
        };
        let candidates = sample.into_iter().filter(|&id| Some(id) != spared).filter_map(|id| {
            let pending = self.pending.get(id)?;
            let is_heavy = self.admission.outweighs(pending.waiters.last()?.share, newcomer);
            is_heavy.then_some((pending.exchange.started, id))
        });
        let Some((_, id)) = candidates.min() else { return false };
        if let Some(victim) = self.pending[id].waiters.pop() {
            let token = self.release_waiter(victim);
            self.shed(token);
        }
        if self.pending[id].waiters.is_empty() {
            self.abort(now, id, ForwardError::Shed);
        }
        true
    }

    pub(super) fn shed(&mut self, token: W) {
        self.totals.shed.inc();
        self.finished.push_back((token, Err(ForwardError::Shed)));
    }

    #[inline]
    fn release_waiter(&mut self, waiter: Waiter<W>) -> W {
        self.admission.release(waiter.share);
        self.clients -= usize::from(!waiter.query_source.background);
        waiter.token
    }

    /// Fails and removes each waiter for which `error_for` returns an error.
    pub(super) fn fail_waiters(
        &mut self,
        id: usize,
        mut error_for: impl FnMut(&mut Exchange, &Waiter<W>) -> Option<ForwardError>,
    ) {
        self.answer_some(id, |exchange, waiter| error_for(exchange, waiter).map(Err));
    }

    fn answer_some(
        &mut self,
        id: usize,
        mut answer_for: impl FnMut(&mut Exchange, &Waiter<W>) -> Option<Answer>,
    ) {
        self.pending[id].first_to_give_up = None;
        for waiter in std::mem::take(&mut self.pending[id].waiters) {
            match answer_for(&mut self.pending[id].exchange, &waiter) {
                Some(answer) => {
                    let token = self.release_waiter(waiter);
                    self.finished.push_back((token, answer));
                }
                None => self.add_waiter(id, waiter),
            }
        }
    }

    /// Ends an exchange early, failing all its waiters.
    pub(super) fn abort(&mut self, now: Instant, id: usize, error: ForwardError) {
        self.give_answer(now, id, Err(error));
        self.remove(id);
    }

    /// Gives each waiter its answer. No client can join the exchange after this.
    pub(super) fn give_answer(&mut self, now: Instant, id: usize, answer: Answer) {
        let pending = &mut self.pending[id];
        pending.permit = None;
        match std::mem::replace(&mut pending.purpose, Purpose::Trial) {
            Purpose::InternalQuery(nonce) => return self.finish_internal_query(now, nonce, answer),
            Purpose::Relay | Purpose::Trial => {}
            Purpose::Resolve { hashes, history } => {
                let has_id = |&(_, found): &(u64, usize)| found == id;
                if let Ok(entry) = self.by_question.find_entry(hashes.key_and_variant, has_id) {
                    entry.remove();
                }
                if !self.by_key.is_empty() && self.by_key.get(&hashes.key) == Some(&id) {
                    self.by_key.remove(&hashes.key);
                }
                self.note_abandoned(now, id, hashes, history, &answer);
                self.owners.release(hashes.key);
            }
        }
        let waiters = &mut self.pending[id].waiters;
        if let [Waiter { query: Sent::Own, .. }] = waiters[..]
            && let Some(only) = waiters.pop()
        {
            self.pending[id].first_to_give_up = None;
            let token = self.release_waiter(only);
            return self.finished.push_back((token, answer));
        }
        let for_joiners = answer.clone().map(strip_client_options);
        let mut own = Some(answer);
        self.answer_some(id, |_, waiter| match waiter.query {
            Sent::Own => own.take(),
            Sent::Alike | Sent::Different => Some(for_joiners.clone()),
        });
    }

    fn note_abandoned(
        &self,
        now: Instant,
        id: usize,
        hashes: Hashes,
        history: History,
        answer: &Answer,
    ) {
        let exchange = &self.pending[id].exchange;
        let (route, key) = (&exchange.question.route, &exchange.question.key);
        let (abandoned, asked_again_from) = (exchange.abandoned(), exchange.duplicate_from());
        let outcome = ExchangeOutcome {
            abandoned,
            was_answered: answer.is_ok(),
            is_suspect: asked_again_from.is_some() || matches!(answer, Err(ForwardError::Loop(_))),
        };
        if self.owners.abandoned.note(now, hashes.key, route, history, outcome)
            && let Some(asked_again_from) = asked_again_from
            // When upstreams are raced, the slower ones are abandoned without any loop.
            && now >= exchange.started + route.options.read_timeout
        {
            for member in abandoned.iter().map(|index| &route.members[index]) {
                if member.upstream.health.state() == HealthState::Healthy {
                    let (name, qtype) = (key.name().to_name(), key.qtype);
                    member.loops.suspect(UnprovedLoop { name, qtype, asked_again_from, at: now });
                }
            }
        }
    }

    /// An error may be due to the first client's EDNS, and so not apply to waiters with different
    /// EDNS. Answers the others, and restarts with a minimal query for those. True if it restarted.
    pub(super) fn ask_again_for_joiners(
        &mut self,
        now: Instant,
        id: usize,
        answer: &Answer,
    ) -> bool {
        let pending = &self.pending[id];
        let (Ok(reply), &Purpose::Resolve { history, .. }) = (answer, &pending.purpose) else {
            return false;
        };
        if pending.waiters.iter().all(|waiter| waiter.query != Sent::Different)
            || matches!(Message::rcode_of(&reply.bytes), Rcode::NOERROR | Rcode::NXDOMAIN)
        {
            return false;
        }
        let Some(question) = pending.exchange.question.minimal() else { return false };
        self.answer_some(id, |_, waiter| (waiter.query != Sent::Different).then(|| answer.clone()));
        self.forget_attempts(id);
        let waiters = std::mem::take(&mut self.pending[id].waiters);
        self.pending[id].exchange = self.new_exchange(now, question, history, &waiters[0]);
        self.pending[id].waiters = waiters;
        self.drive(now, id, Event::Tick);
        true
    }
}

/// A reply without the EDNS options that were meant for the client whose query was sent.
fn strip_client_options(reply: UpstreamReply) -> UpstreamReply {
    let mut bytes = reply.bytes.to_vec();
    // Coalesced clients all sent the same answer-changing options, so those can stay.
    retain_options(&mut bytes, |code| {
        code.may_change_answer() || code == OptionCode::EXTENDED_ERROR
    });
    UpstreamReply { bytes: bytes.into(), ..reply }
}
