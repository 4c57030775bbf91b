//! Finding out which upstreams are down and which loop.
//!
//! The monitor is a state machine: it is told the time and what has happened, and says which
//! queries to send. It publishes what it finds in each upstream's health and each member's loops.

use std::sync::Arc;
use std::time::Instant;

use rand::rngs::StdRng;

use crate::upstream::health_checks::Checks;
use crate::upstream::internal_query::{Desk, Ending, Errand};
use crate::upstream::loops::foreign_probes::Visitors;
use crate::upstream::loops::prober::Prober;
use crate::upstream::loops::{Arrival, Suspicion};
use crate::upstream::probe_name::Nonce;
use crate::upstream::route::{Route, Seat};

pub(super) struct Monitor {
    checks: Checks,
    prober: Prober,
    visitors: Visitors,
    desk: Desk,
}

pub(super) enum Meeting {
    /// It is ours, and back where it started.
    Returned,
    /// It is another's, or another stanza's, and is to be passed on.
    Foreign,
    /// It has been passed on from here before.
    Repeated,
}

impl Monitor {
    pub fn new(rng: StdRng) -> Self {
        let (errands, to_probe) = Default::default();
        let desk = Desk { rng, errands, to_probe, has_news: false };
        Self {
            checks: Checks::default(),
            prober: Prober::default(),
            visitors: Visitors::default(),
            desk,
        }
    }

    /// Replaces the routes that are watched.
    pub fn watch(&mut self, now: Instant, routes: &[Arc<Route>]) {
        self.checks.watch(routes);
        self.prober.watch(now, routes);
        self.on_time(now);
    }

    /// Starts health checks, which the caller has claimed. A query that left at `since` is unanswered.
    pub fn check(&mut self, now: Instant, seat: Seat, since: Instant) {
        self.checks.start(now, seat, since, &mut self.desk);
    }

    /// An errand may have had to wait under `max_qps`.
    pub fn errand_left(&mut self, now: Instant, nonce: Nonce) {
        self.checks.left(now, nonce);
    }

    pub fn suspect(&mut self, now: Instant, suspicion: &Suspicion) {
        self.prober.suspect(now, suspicion, &mut self.desk);
    }

    pub fn meet_probe(&mut self, now: Instant, nonce: Nonce, arrival: &Arrival<'_>) -> Meeting {
        if self.prober.take_back(now, nonce, arrival, &mut self.desk) {
            Meeting::Returned
        } else if self.visitors.is_new(now, nonce, arrival.route.usage.stanza, arrival.peer.ip()) {
            Meeting::Foreign
        } else {
            Meeting::Repeated
        }
    }

    pub fn errand_ended(&mut self, now: Instant, nonce: Nonce, ending: Ending) {
        self.checks.ended(now, nonce, &ending, &mut self.desk);
        self.prober.ended(now, nonce, &ending, &mut self.desk);
        self.pass_notes(now);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        [self.checks.next_deadline(), self.prober.next_deadline()].into_iter().flatten().min()
    }

    pub fn on_time(&mut self, now: Instant) {
        self.checks.on_time(now, &mut self.desk);
        self.pass_notes(now);
        self.prober.on_time(now, &mut self.desk);
    }

    pub fn take_errand(&mut self) -> Option<Errand> {
        self.desk.errands.pop_front()
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.desk.has_news)
    }

    fn pass_notes(&mut self, now: Instant) {
        while let Some(upstream) = self.desk.to_probe.pop() {
            self.prober.probe_soon(now, upstream);
        }
    }
}
