//! Real forwarders with a simulated clock, and a network that only queues what they send.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;

use crate::dns::wire::Protocol;
use crate::upstream::transport::{AttemptId, Dispatch, Network, SentIdAndPort};
use crate::upstream::{Forwarder, InFlightOwners, MONITOR_WORKER, Route, WorkerMessage};

const WORKER_MESSAGE_DELAY: Duration = Duration::from_micros(20);

#[derive(Default)]
pub struct SimNet {
    /// Each query has the last byte of its upstream's address.
    pub unsent: Vec<(AttemptId, u8, Protocol, Vec<u8>)>,
    in_flight: HashSet<AttemptId>,
}

impl Network for SimNet {
    type SendHandle = AttemptId;

    fn send(&mut self, _now: Instant, dispatch: Dispatch<'_>) -> AttemptId {
        let Dispatch { attempt, upstream, protocol, query, .. } = dispatch;
        let IpAddr::V4(ip) = upstream.endpoint.ip else { panic!("{upstream} is not simulated") };
        self.unsent.push((attempt, ip.octets()[3], protocol, query.to_vec()));
        assert!(self.in_flight.insert(attempt));
        attempt
    }

    fn forget(&mut self, handle: AttemptId) {
        assert!(self.in_flight.remove(&handle));
    }

    fn sent_id_and_port(&self, _handle: &AttemptId) -> Option<SentIdAndPort> {
        None
    }
}

/// `W` is the forwarders' token, and `E` an event of the caller's own.
pub struct Simulator<W, E> {
    pub now: Instant,
    /// The workers of all daemons.
    pub workers: Vec<Forwarder<W, SimNet>>,
    /// For each worker, the position of its daemon's first.
    first_workers: Vec<usize>,
    scheduled: BTreeMap<(Instant, u64), Scheduled<W, E>>,
    serial: u64,
}

enum Scheduled<W, E> {
    Message(usize, WorkerMessage<W>),
    Event(E),
}

impl<W, E> Simulator<W, E> {
    pub fn new(now: Instant) -> Self {
        let (workers, first_workers, scheduled) = Default::default();
        Self { now, workers, first_workers, scheduled, serial: 0 }
    }

    /// Adds a worker for each of `rngs`, and returns their positions.
    pub fn add_daemon(
        &mut self,
        routes: Vec<Arc<Route>>,
        hash_keys: [u64; 4],
        rngs: impl ExactSizeIterator<Item = StdRng>,
    ) -> Range<usize> {
        let (first, metrics) = (self.workers.len(), &Default::default());
        let owners = Arc::new(InFlightOwners::new(rngs.len(), hash_keys));
        for (index, rng) in rngs.enumerate() {
            let network = SimNet::default();
            self.workers.push(Forwarder::new(index, owners.clone(), network, rng, metrics));
            self.first_workers.push(first);
        }
        self.workers[first + MONITOR_WORKER].receive(self.now, WorkerMessage::watch(routes));
        first..self.workers.len()
    }

    pub fn schedule(&mut self, delay: Duration, event: E) {
        self.insert(delay, Scheduled::Event(event));
    }

    fn insert(&mut self, delay: Duration, scheduled: Scheduled<W, E>) {
        self.serial += 1;
        self.scheduled.insert((self.now + delay, self.serial), scheduled);
    }

    /// Runs the next timer or worker message, or returns the next event. Breaks at `end`.
    pub fn step(&mut self, end: Instant) -> ControlFlow<(), Option<E>> {
        for from in 0..self.workers.len() {
            while let Some((to, message)) = self.workers[from].take_message() {
                let to = self.first_workers[from] + to;
                self.insert(WORKER_MESSAGE_DELAY, Scheduled::Message(to, message));
            }
        }
        let timer = self.workers.iter_mut().filter_map(Forwarder::next_deadline).min();
        let next = timer.map_or(end, |at| at.min(end));
        let due = self.scheduled.first_entry().filter(|entry| entry.key().0 <= next);
        self.now = self.now.max(due.as_ref().map_or(next, |entry| entry.key().0));
        match due.map(|entry| entry.remove()) {
            Some(Scheduled::Event(event)) => return ControlFlow::Continue(Some(event)),
            Some(Scheduled::Message(to, message)) => self.workers[to].receive(self.now, message),
            None if timer != Some(next) => return ControlFlow::Break(()),
            None => self.workers.iter_mut().for_each(|worker| worker.on_time(self.now)),
        }
        ControlFlow::Continue(None)
    }
}
