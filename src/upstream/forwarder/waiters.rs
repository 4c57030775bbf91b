//! Letting clients into an exchange, and out of it.

use std::time::{Duration, Instant};

use rand::RngExt;

use super::admission::Share;
use super::choice::Order;
use super::exchange::{Duplicates, Exchange, Progress, Purpose, Waiter, earliest};
use super::{Answer, Asker, ForwardError, Forwarder, Network, Question};
use crate::upstream::meters;
use crate::upstream::route::Members;
use crate::wire::{Message, OptionCode, Rcode, retain_options};

/// Honest duplicates are common, and most are answered before this has passed.
const MIN_SUSPICION_DELAY: Duration = Duration::from_millis(10);
/// How many pending queries are looked at to find one to push out.
const VICTIM_SAMPLE: usize = 16;

impl<W, N: Network> Forwarder<W, N> {
    /// Starts the exchange for a question that this worker has claimed.
    pub(super) fn begin(
        &mut self,
        now: Instant,
        hash: u64,
        question: Question,
        asker: Asker,
        token: W,
    ) {
        let route = &question.route;
        let permit = match self.permit(route.usage.queries.as_ref(), &asker) {
            Ok(permit) => permit,
            Err(error) => {
                self.claims.release(hash);
                return self.finished.push_back((token, Err(error)));
            }
        };
        let Some(waiter) = self.admit(now, &question, asker, token, None) else {
            return self.claims.release(hash);
        };
        let purpose = Purpose::Resolve { hash, history: route.ghosts.recall(hash, now) };
        let (order, protocol) = (Order::new(route, &mut self.rng), asker.protocol);
        let protocol = route.options.protocol(protocol);
        // It is large, so it is filled in where it is to stay.
        let place = self.exchanges.vacant_entry();
        let id = place.key();
        let exchange = place.insert(Exchange::new(question, purpose, protocol, now));
        (exchange.permit, exchange.progress.order) = (permit, order);
        exchange.add_waiter(waiter);
        self.by_question.insert_unique(hash, (hash, id), |&(hash, _)| hash);
        self.advance(now, id);
    }

    pub(super) fn join(
        &mut self,
        now: Instant,
        id: usize,
        question: &Question,
        asker: Asker,
        token: W,
    ) {
        if self.exchanges[id].is_echo(&asker) {
            return self.cut_echo(id, token);
        }
        let Some(waiter) = self.admit(now, question, asker, token, Some(id)) else { return };
        let exchange = &mut self.exchanges[id];
        exchange.add_waiter(Waiter { joined: true, ..waiter });
        if !asker.background {
            let suspect_at = match &exchange.duplicates {
                Some(duplicates) => duplicates.suspect_at,
                None => exchange.started + suspicion_delay(exchange),
            };
            exchange.duplicates = Some(Duplicates { latest_from: asker.peer.ip(), suspect_at });
        }
        self.set_alarm(id);
    }

    /// Fails our own query as it comes back, which makes the upstream that sent it reply.
    pub(super) fn cut_echo(&mut self, id: usize, token: W) {
        let exchange = &mut self.exchanges[id];
        exchange.progress.echoed = true;
        let member = exchange.attempts.first().map_or(0, |attempt| attempt.member);
        self.finished.push_back((token, Err(exchange.loop_error(member))));
    }

    /// Finds room for a client, if need be at another's cost, but never from exchange `spared`.
    pub(super) fn admit(
        &mut self,
        now: Instant,
        question: &Question,
        asker: Asker,
        token: W,
        spared: Option<usize>,
    ) -> Option<Waiter<W>> {
        let share = Share::new(asker.peer.ip(), question.route.id, question.bytes.len());
        if !self.admission.admit(share) {
            if !(self.admission.may_displace(now) && self.displace(now, share, spared)) {
                self.shed(token);
                return None;
            }
            self.admission.take(share);
        }
        self.clients += usize::from(!asker.background);
        Some(Waiter { asker, share, joined: false, token })
    }

    /// Sheds an old query of a client that holds at least as much as the newcomer does.
    fn displace(&mut self, now: Instant, newcomer: Share, spared: Option<usize>) -> bool {
        // After a flood of one name, the slab may be far larger than the few exchanges in it.
        let sample: Vec<_> = match self.exchanges.len() {
            ..=VICTIM_SAMPLE => self.exchanges.iter().map(|(id, _)| id).collect(),
            _ => (0..VICTIM_SAMPLE)
                .map(|_| self.rng.random_range(0..self.exchanges.capacity()))
                .collect(),
        };
        let candidates = sample.into_iter().filter(|&id| Some(id) != spared).filter_map(|id| {
            let exchange = self.exchanges.get(id)?;
            let is_heavy = self.admission.outweighs(exchange.waiters.last()?.share, newcomer);
            is_heavy.then_some((exchange.started, id))
        });
        let Some((_, id)) = candidates.min() else { return false };
        if let Some(victim) = self.exchanges[id].waiters.pop() {
            let token = self.discharge(victim);
            self.shed(token);
        }
        if self.exchanges[id].waiters.is_empty() {
            self.finish(now, id, Err(ForwardError::Shed));
        }
        true
    }

    pub(super) fn shed(&mut self, token: W) {
        meters::SHED.inc();
        self.finished.push_back((token, Err(ForwardError::Shed)));
    }

    fn discharge(&mut self, waiter: Waiter<W>) -> W {
        self.admission.release(waiter.share);
        self.clients -= usize::from(!waiter.asker.background);
        waiter.token
    }

    /// Takes out the waiters that `leaves` picks.
    pub(super) fn take_waiters(
        &mut self,
        id: usize,
        leaves: impl Fn(&Exchange<W, N::Flight>, &Waiter<W>) -> bool,
    ) -> Vec<W> {
        let exchange = &mut self.exchanges[id];
        let (leaving, staying): (Vec<_>, Vec<_>) = std::mem::take(&mut exchange.waiters)
            .into_iter()
            .partition(|waiter| leaves(exchange, waiter));
        exchange.first_to_give_up = earliest(staying.iter().map(|waiter| waiter.asker.gives_up));
        exchange.waiters = staying.into();
        leaving.into_iter().map(|waiter| self.discharge(waiter)).collect()
    }

    /// Ends an exchange, and gives each waiter its answer.
    pub(super) fn finish(&mut self, now: Instant, id: usize, answer: Answer) {
        if answer.as_ref().is_ok_and(|reply| self.ask_again_for_joiners(now, id, reply)) {
            return;
        }
        let mut exchange = self.exchanges.remove(id);
        let in_doubt = exchange.attempts.iter().filter(|attempt| !attempt.looping);
        let abandoned: Members = in_doubt.map(|attempt| attempt.member).collect();
        for flight in exchange.attempts.drain(..).filter_map(|attempt| attempt.flight) {
            self.network.forget(flight);
        }
        match exchange.purpose {
            Purpose::Errand(nonce) => return self.finish_errand(now, nonce, answer),
            Purpose::Relay => {}
            Purpose::Resolve { hash, history } => {
                if let Ok(entry) = self.by_question.find_entry(hash, |&(_, found)| found == id) {
                    entry.remove();
                }
                self.claims.release(hash);
                if !abandoned.is_empty() && answer.is_ok() {
                    exchange.question.route.ghosts.note(hash, history, abandoned, now);
                }
            }
        }
        let for_joiners = exchange.waiters.iter().any(|waiter| waiter.joined);
        let for_joiners = for_joiners.then(|| answer.clone().map(impersonal));
        let mut own = Some(answer);
        for waiter in exchange.waiters {
            let answer = if waiter.joined { for_joiners.clone() } else { own.take() };
            let token = self.discharge(waiter);
            self.finished.extend(answer.map(|answer| (token, answer)));
        }
    }

    /// A complaint about the first client's EDNS is no answer for those who joined. Gives it to that
    /// client, and starts over for the others with a plainer query.
    fn ask_again_for_joiners(&mut self, now: Instant, id: usize, reply: &[u8]) -> bool {
        let exchange = &mut self.exchanges[id];
        let is_complaint =
            |reply: Message| matches!(reply.rcode(), Rcode::FORMERR | Rcode::BADCOOKIE);
        if !exchange.waiters.iter().any(|waiter| waiter.joined)
            || !Message::parse(reply).is_ok_and(is_complaint)
            || !exchange.question.simplify()
        {
            return false;
        }
        exchange.held = None;
        let order = std::mem::take(&mut exchange.progress.order);
        exchange.progress = Progress { order, ..Progress::default() };
        for token in self.take_waiters(id, |_, waiter| !waiter.joined) {
            self.finished.push_back((token, Ok(reply.to_vec())));
        }
        self.drop_attempts(id, |_| true);
        self.advance(now, id);
        true
    }
}

/// Twice the usual round trip: an upstream that is merely far away is not probed for every duplicate.
fn suspicion_delay<W, F>(exchange: &Exchange<W, F>) -> Duration {
    let health =
        exchange.attempts.first().map(|first| &exchange.member(first.member).upstream.health);
    let usual = health.and_then(|health| Some((2 * health.round_trip()?).min(health.hedge())));
    usual.unwrap_or_default().max(MIN_SUSPICION_DELAY)
}

/// A reply without the EDNS options that were meant for the client whose query was sent.
fn impersonal(mut reply: Vec<u8>) -> Vec<u8> {
    // Those who share an exchange have the same subnet.
    retain_options(&mut reply, |code| {
        matches!(code, OptionCode::CLIENT_SUBNET | OptionCode::EXTENDED_ERROR)
    });
    reply
}
