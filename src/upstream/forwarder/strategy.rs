//! What an exchange does next, whenever anything has happened to it.

use std::time::{Duration, Instant};

use super::attempts::Plan;
use super::choice::Field;
use super::exchange::{Exchange, Kind, Purpose, Worth};
use super::{Answer, ForwardError, Forwarder, Network};
use crate::upstream::meters;
use crate::upstream::route::Members;

/// As in CoreDNS, no further pass through the upstreams begins after this.
const LAST_PASS: Duration = Duration::from_secs(5);

impl<W, N: Network> Forwarder<W, N> {
    pub(super) fn advance(&mut self, now: Instant, id: usize) {
        if self.exchanges[id].resolves() {
            self.press_on(now, id);
        }
        let exchange = &mut self.exchanges[id];
        let is_settled = exchange.resolves()
            && (exchange.held.as_ref()).is_some_and(|held| {
                held.worth >= Worth::Error && !exchange.awaits_one_before(held.rank)
            });
        if is_settled || exchange.attempts.is_empty() {
            let answer = conclude(exchange);
            self.finish(now, id, answer);
        } else {
            self.set_alarm(id);
        }
    }

    /// Asks more upstreams until one is worth waiting for.
    fn press_on(&mut self, now: Instant, id: usize) {
        let exchange = &mut self.exchanges[id];
        let field = Field::survey(&exchange.question, exchange.progress.unreachable);
        for attempt in exchange.attempts.iter_mut().filter(|one| field.looping.has(one.member)) {
            attempt.looping = true;
            exchange.progress.spent.add(attempt.member);
        }
        if exchange.progress.attempts == 0 && field.is_all_down() {
            meters::ALL_DOWN.inc();
        }
        while let Some(plan) = next_plan(&mut self.exchanges[id], &field, now) {
            if !self.attempt(now, id, plan) {
                break;
            }
        }

        let exchange = &mut self.exchanges[id];
        let attempts = &exchange.attempts;
        exchange.progress.stranded = !attempts.is_empty() && attempts.iter().all(|one| one.looping);
        if exchange.progress.stranded && exchange.duplicates.is_some() {
            let echoes = self.take_waiters(id, |exchange, waiter| {
                waiter.joined && exchange.is_echo(&waiter.asker)
            });
            echoes.into_iter().for_each(|token| self.cut_echo(id, token));
        }
    }
}

/// Picks the next attempt, if one is due, and notes it as made.
fn next_plan<W, F>(exchange: &mut Exchange<W, F>, field: &Field, now: Instant) -> Option<Plan> {
    let Exchange { attempts, progress, question, purpose, held, .. } = exchange;
    let options = &question.route.options;
    let hopeful = || attempts.iter().filter(|attempt| !attempt.looping);
    if hopeful().any(|attempt| attempt.awaited && attempt.overdue_at.is_some())
        || held.as_ref().is_some_and(|held| held.worth >= Worth::Error)
    {
        return None;
    }

    let usable = match field.is_all_down() {
        true if options.failfast => return None,
        true => field.eligible,
        false => field.sound(),
    };
    let usable = usable.without(progress.spent);
    let is_pass_over = usable.without(progress.tried).is_empty()
        && hopeful().all(|attempt| attempt.kind == Kind::Repeat);
    // CoreDNS's default of twice as many attempts as upstreams comes to two passes.
    let may_start_over = options.max_attempts.is_some() || !progress.started_over;
    if is_pass_over && !usable.is_empty() && may_start_over && now < exchange.started + LAST_PASS {
        (progress.tried, progress.started_over) = (Members::NONE, true);
    }
    // An attempt that drew a reply, or turned out to loop, has not failed.
    let unanswered = progress.attempts.saturating_sub(progress.spent.len());
    let untried = match options.max_attempts {
        Some(most) if unanswered >= most => Members::NONE,
        _ => usable.without(progress.tried),
    };
    let haunted = match purpose {
        Purpose::Resolve { history, .. } => history.pass_over,
        Purpose::Relay | Purpose::Errand(_) => Members::NONE,
    };
    let order = &progress.order;
    if let Some(member) = order.first_of(untried.without(haunted)).or(order.first_of(untried)) {
        progress.tried.add(member);
        progress.attempts += 1;
        return Some(Plan {
            member,
            kind: Kind::Regular,
            looping: false,
            alone: untried.len() == 1,
        });
    }

    let mut pending = hopeful();
    match (pending.next(), pending.next()) {
        (Some(only), None) => {
            let is_due = only.kind == Kind::Regular && only.overdue_at.is_none();
            let first_time = is_due && !std::mem::replace(&mut progress.repeated, true);
            first_time.then(|| Plan::only(only.member, Kind::Repeat))
        }
        (None, _) if attempts.is_empty() => {
            let member = order.first_of(field.looping.without(progress.spent))?;
            progress.spent.add(member);
            Some(Plan { looping: true, ..Plan::only(member, Kind::Regular) })
        }
        _ => None,
    }
}

/// The answer of an exchange that has nothing more to wait for.
fn conclude<W, F>(exchange: &mut Exchange<W, F>) -> Answer {
    let error = exchange.last_error.take();
    if !exchange.resolves() {
        // A probe is clean only if every way that it took was.
        let reply = exchange.held.take().map(|held| held.reply).ok_or(ForwardError::NoUpstream);
        return error.map_or(reply, Err);
    }
    if let Some(held) = exchange.held.take() {
        return Ok(held.reply);
    }
    let field = Field::survey(&exchange.question, exchange.progress.unreachable);
    Err(match (field.looping.first(), error) {
        (_, Some(error @ ForwardError::TooFrequent(_))) => error,
        (Some(member), _) => exchange.loop_error(member),
        (None, Some(error)) => error,
        (None, None) if field.eligible.is_empty() => ForwardError::NoUpstream,
        (None, None) => ForwardError::AllDown,
    })
}
