//! Waking each exchange at its next deadline, or when one of its clients gives up.

use std::cmp::Reverse;
use std::time::Instant;

use super::exchange::{Event, earlier};
use super::{ForwardError, Forwarder};
use crate::upstream::transport::Network;

impl<W, N: Network> Forwarder<W, N> {
    /// When to call [`Self::on_time`] next.
    pub fn next_deadline(&mut self) -> Option<Instant> {
        while let Some(&Reverse((at, id))) = self.timers.peek()
            && !self.is_timer_current(at, id)
        {
            self.timers.pop();
        }
        earlier(self.timers.peek().map(|timer| timer.0.0), self.monitor.next_deadline())
    }

    pub fn on_time(&mut self, now: Instant) {
        while let Some(&Reverse((at, id))) = self.timers.peek()
            && at <= now
        {
            self.timers.pop();
            if self.is_timer_current(at, id) {
                self.pending[id].deadline = None;
                self.wake(now, id);
            }
        }
        self.monitor.on_time(now);
        self.start_internal_queries(now);
    }

    fn is_timer_current(&self, at: Instant, id: usize) -> bool {
        self.pending.get(id).is_some_and(|pending| pending.deadline == Some(at))
    }

    pub(super) fn set_alarm(&mut self, id: usize) {
        let pending = &mut self.pending[id];
        let Some(at) = earlier(pending.exchange.wake_at(), pending.first_to_give_up) else {
            return;
        };
        if pending.deadline.is_none_or(|set| at < set) {
            pending.deadline = Some(at);
            self.timers.push(Reverse((at, id)));
        }
    }

    fn wake(&mut self, now: Instant, id: usize) {
        if self.pending[id].first_to_give_up.is_some_and(|at| at <= now) {
            self.fail_waiters(id, |_, waiter| {
                waiter.query_source.deadline.filter(|&at| at <= now).map(|_| ForwardError::GaveUp)
            });
            if self.pending[id].waiters.is_empty() {
                return self.abort(now, id, ForwardError::GaveUp);
            }
        }
        self.drive(now, id, Event::Tick);
    }
}
