//! Finding out which upstreams are down and which loop.
//!
//! The monitor is a state machine: it is told the time and what has happened, and says which
//! queries to send. It publishes its results in each upstream's health and each member's verdicts.

use std::sync::Arc;
use std::time::Instant;

use rand::rngs::StdRng;

use crate::upstream::ForwardError;
use crate::upstream::health_checks::Checks;
use crate::upstream::internal_query::{InternalResult, MonitorOutput};
use crate::upstream::loops::Arrival;
use crate::upstream::loops::foreign_probes::ForeignProbes;
use crate::upstream::loops::prober::Prober;
use crate::upstream::probe_name::Nonce;
use crate::upstream::route::Route;

pub(super) struct Monitor {
    pub checks: Checks,
    pub prober: Prober,
    foreign_probes: ForeignProbes,
    pub output: MonitorOutput,
}

impl Monitor {
    pub fn new(rng: StdRng) -> Self {
        let (internal_queries, to_probe) = Default::default();
        let output = MonitorOutput { rng, internal_queries, to_probe, has_changes: false };
        let (checks, prober, foreign_probes) = Default::default();
        Self { checks, prober, foreign_probes, output }
    }

    /// Replaces the routes that are watched.
    pub fn watch(&mut self, now: Instant, routes: &[Arc<Route>]) {
        self.checks.watch(routes);
        self.prober.watch(now, routes);
        self.on_time(now);
    }

    /// `Ok` for another resolver's or stanza's probe that is new here, and so is to be passed on.
    pub fn on_incoming_probe(
        &mut self,
        now: Instant,
        nonce: Nonce,
        arrival: &Arrival<'_>,
    ) -> Result<(), ForwardError> {
        if self.prober.on_returned_probe(now, nonce, arrival, &mut self.output) {
            return Err(ForwardError::ReturnedProbe);
        }
        let (stanza, client) = (arrival.route.limits.stanza, arrival.peer.ip());
        let is_new = self.foreign_probes.is_new(now, nonce, stanza, client);
        if is_new { Ok(()) } else { Err(ForwardError::RepeatedProbe) }
    }

    pub fn query_ended(&mut self, now: Instant, nonce: Nonce, outcome: InternalResult) {
        self.checks.ended(now, nonce, &outcome, &mut self.output);
        self.prober.ended(now, nonce, &outcome, &mut self.output);
        self.probe_recovered(now);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        [self.checks.next_deadline(), self.prober.next_deadline()].into_iter().flatten().min()
    }

    pub fn on_time(&mut self, now: Instant) {
        self.checks.on_time(now, &mut self.output);
        self.probe_recovered(now);
        self.prober.on_time(now, &mut self.output);
    }

    fn probe_recovered(&mut self, now: Instant) {
        while let Some(upstream) = self.output.to_probe.pop() {
            self.prober.probe_soon(now, upstream);
        }
    }
}
