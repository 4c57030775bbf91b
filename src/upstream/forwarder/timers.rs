//! What happens when time passes: hedges, timeouts, suspicions and clients giving up.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::Instant;

use super::exchange::{Kind, earliest};
use super::{ForwardError, Forwarder, Letter, MONITOR_WORKER, Network};
use crate::upstream::monitor::Suspicion;

impl<W, N: Network> Forwarder<W, N> {
    /// When to call [`Self::on_time`] next.
    pub fn next_deadline(&mut self) -> Option<Instant> {
        while let Some(&Reverse((at, id))) = self.timers.peek()
            && !self.is_set(at, id)
        {
            self.timers.pop();
        }
        earliest([self.timers.peek().map(|timer| timer.0.0), self.monitor.next_deadline()])
    }

    pub fn on_time(&mut self, now: Instant) {
        while let Some(&Reverse((at, id))) = self.timers.peek()
            && at <= now
        {
            self.timers.pop();
            if self.is_set(at, id) {
                self.exchanges[id].alarm = None;
                self.wake(now, id);
            }
        }
        self.monitor.on_time(now);
        self.run_errands(now);
    }

    fn is_set(&self, at: Instant, id: usize) -> bool {
        self.exchanges.get(id).is_some_and(|exchange| exchange.alarm == Some(at))
    }

    pub(super) fn set_alarm(&mut self, id: usize) {
        let exchange = &mut self.exchanges[id];
        let Some(at) = exchange.next_event() else { return };
        if exchange.alarm.is_none_or(|set| at < set) {
            exchange.alarm = Some(at);
            self.timers.push(Reverse((at, id)));
        }
    }

    fn wake(&mut self, now: Instant, id: usize) {
        let exchange = &mut self.exchanges[id];
        // Each delay is as long as all before it, in case the probes were lost or not allowed.
        if let Some(duplicates) = exchange.duplicates.as_mut().filter(|it| it.suspect_at <= now) {
            duplicates.suspect_at = now + (now - exchange.started);
            let client = duplicates.latest_from;
            for index in 0..exchange.attempts.len() {
                self.suspect(id, index, Some(client));
            }
        }

        for index in (0..self.exchanges[id].attempts.len()).rev() {
            let attempt = &mut self.exchanges[id].attempts[index];
            if attempt.deadline <= now {
                self.fail_attempt(id, index, "i/o timeout");
            } else if attempt.flight.is_none() {
                if attempt.departure <= now {
                    self.depart(now, id, index);
                }
            } else if attempt.overdue_at.take_if(|at| *at <= now).is_some() {
                self.note_overdue(id, index);
            }
        }

        if self.exchanges[id].first_to_give_up.is_some_and(|at| at <= now) {
            let impatient = self
                .take_waiters(id, |_, waiter| waiter.asker.gives_up.is_some_and(|at| at <= now));
            self.finished.extend(impatient.into_iter().map(|it| (it, Err(ForwardError::GaveUp))));
            if self.exchanges[id].waiters.is_empty() {
                return self.finish(now, id, Err(ForwardError::GaveUp));
            }
        }
        self.advance(now, id);
    }

    /// Losing the race is no failure, but it is a reason to check and to probe.
    fn note_overdue(&mut self, id: usize, index: usize) {
        let exchange = &self.exchanges[id];
        let attempt = &exchange.attempts[index];
        if attempt.looping || attempt.kind != Kind::Regular {
            return;
        }
        let health = &exchange.member(attempt.member).upstream.health;
        if health.replies() == attempt.replies_before {
            health.set_quiet(true);
            self.have_checked(exchange.question.route.clone(), attempt.member);
        }
        self.suspect(id, index, None);
    }

    fn suspect(&mut self, id: usize, index: usize, duplicate_from: Option<IpAddr>) {
        let exchange = &self.exchanges[id];
        let attempt = &exchange.attempts[index];
        // A probe holds the name, so it goes only where the name has already gone.
        if attempt.flight.is_none() || attempt.kind == Kind::Repeat {
            return;
        }
        let suspicion = Suspicion {
            loops: exchange.member(attempt.member).loops.id,
            name: exchange.question.key.name.clone(),
            qtype: exchange.question.key.qtype,
            protocol: attempt.protocol,
            duplicate_from,
        };
        self.post(MONITOR_WORKER, Letter::Suspect(Box::new(suspicion)));
    }
}
