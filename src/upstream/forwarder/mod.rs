//! Getting a question answered by a route's upstreams. One forwarder runs on each worker.
//!
//! It does no I/O and reads no clock: its owner feeds it questions, replies, messages and the time, and
//! collects what it has finished and what it has to say to the other workers.

mod abandoned;
mod coalescing;
mod concurrency;
mod exchange;
mod internal_queries;
mod monitor;
mod owners;
mod pending;
mod question;
mod received;
mod sockets;
mod tap;
mod timers;
mod tracing;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use hashbrown::HashTable;
use rand::rngs::StdRng;
use slab::Slab;

pub use owners::{InFlightOwners, MAX_WORKERS};
pub use question::{Answer, QuerySource, Question, UpstreamReply};
pub use tap::{Tap, TappedPacket};

use self::exchange::Event;
use self::monitor::Monitor;
use self::pending::{Hashes, Pending};
use super::ForwardError;
use super::limits::admission::{self, Admission};
use super::limits::permits::Claim;
use super::loops::Suspicion;
use super::metrics::Totals;
use super::probe_name::{Nonce, nonce_of};
use super::route::{MemberRef, Route};
use super::transport::Network;
use crate::support::metrics::Registry;

/// The worker that probes and checks for all, so that the monitor's state needs no lock.
pub const MONITOR_WORKER: usize = 0;

/// `W` is whatever the owner needs to resume a query when its question has been answered.
pub struct Forwarder<W, N: Network> {
    worker: usize,
    owners: Arc<InFlightOwners>,
    pub network: N,
    rng: StdRng,
    totals: Totals,

    pending: Slab<Pending<W, N::SendHandle>>,
    /// The exchanges that a duplicate can join, with their hashes.
    by_question: HashTable<(u64, usize)>,
    /// For the hash of a key, the newest exchange that has EDNS options of its own. A loop may change
    /// those on each round, and must be noticed all the same.
    by_key: AHashMap<u64, usize>,
    /// An entry counts only while it equals its exchange's `deadline`.
    timers: BinaryHeap<Reverse<(Instant, usize)>>,
    last_serial: u32,
    admission: Admission,
    /// How many clients are waiting, not counting cache refreshes.
    clients: usize,

    /// Idle except on [`MONITOR_WORKER`].
    monitor: Monitor,
    internal_queries: HashMap<Nonce, usize>,

    finished: VecDeque<(W, Answer)>,
    outgoing: VecDeque<(usize, WorkerMessage<W>)>,
}

/// What one worker's forwarder has to tell another's, or itself.
pub struct WorkerMessage<W>(MessageKind<W>);

enum MessageKind<W> {
    Ask(Box<(Question, QuerySource, W)>),
    Suspect(Box<Suspicion>),
    /// The upstream has sent nothing since a query left for it at this time.
    Check {
        member_ref: MemberRef,
        since: Instant,
    },
    /// This holder must give up a permit of `max_concurrent`, which another client has taken.
    Evict(Claim),
    /// A verdict or an upstream's health has changed.
    Review,
    Watch(Vec<Arc<Route>>),
    GiveUp(Duration),
}

impl<W> WorkerMessage<W> {
    /// Tells [`MONITOR_WORKER`] which routes are in force.
    pub fn watch(routes: Vec<Arc<Route>>) -> Self {
        Self(MessageKind::Watch(routes))
    }

    /// Has a forwarder fail the queries that have waited this long, as the process is about to exit.
    pub fn give_up(min_age: Duration) -> Self {
        Self(MessageKind::GiveUp(min_age))
    }

    /// How much of a worker's backlog the message takes. A large query counts for more, to bound memory.
    pub fn weight(&self) -> usize {
        match &self.0 {
            MessageKind::Ask(ask) => admission::units(ask.0.bytes.len()),
            _ => 1,
        }
    }

    /// Whether clients can cause any number of such messages, which a lagging worker must refuse.
    pub fn is_expendable(&self) -> bool {
        matches!(self.0, MessageKind::Ask(_) | MessageKind::Suspect(_))
    }
}

impl<W, N: Network> Forwarder<W, N> {
    pub fn new(
        worker: usize,
        owners: Arc<InFlightOwners>,
        network: N,
        mut rng: StdRng,
        metrics: &Registry,
    ) -> Self {
        Self {
            totals: Totals::new(metrics),
            worker,
            admission: Admission::new(owners.workers()),
            owners,
            network,
            monitor: Monitor::new(rand::SeedableRng::from_rng(&mut rng)),
            rng,
            pending: Slab::new(),
            by_key: AHashMap::new(),
            by_question: HashTable::new(),
            timers: BinaryHeap::new(),
            last_serial: 0,
            clients: 0,
            internal_queries: HashMap::new(),
            finished: VecDeque::new(),
            outgoing: VecDeque::new(),
        }
    }

    /// `token` comes back exactly once, from [`Self::take_finished`] of this forwarder or another.
    pub fn ask(&mut self, now: Instant, question: Question, query_source: QuerySource, token: W) {
        let elsewhere = match nonce_of(question.key.name()) {
            Some(nonce) if self.worker == MONITOR_WORKER => {
                return self.on_incoming_probe(now, nonce, question, query_source, token);
            }
            Some(_) => MONITOR_WORKER,
            None => {
                let hashes = self.owners.hashes(&question);
                if let Some(id) = self.find_same(hashes, &question) {
                    return self.join(now, id, &question, query_source, token);
                }
                if let Some(id) = self.find_similar(hashes, &question) {
                    if let Some(error) = self.as_echo(id, &query_source) {
                        return self.finished.push_back((token, Err(error)));
                    }
                    self.note_duplicate(now, id, &query_source);
                }
                match self.owners.claim(hashes.key, self.worker) {
                    Ok(()) => return self.begin(now, hashes, question, query_source, token),
                    Err(holder) => holder,
                }
            }
        };
        self.send_to_worker(elsewhere, MessageKind::Ask(Box::new((question, query_source, token))));
    }

    fn find_same(&self, hashes: Hashes, question: &Question) -> Option<usize> {
        let is_it = |&(_, id): &(u64, usize)| {
            let pending = &self.pending[id].exchange.question;
            pending.key == question.key && pending.variant == question.variant
        };
        self.by_question.find(hashes.key_and_variant, is_it).map(|&(_, id)| id)
    }

    /// An exchange for the same name and type, but with other EDNS options.
    fn find_similar(&self, hashes: Hashes, question: &Question) -> Option<usize> {
        let id = (!question.variant.content.is_empty()).then(|| self.by_key.get(&hashes.key))??;
        Some(*id).filter(|&id| self.pending[id].exchange.question.key == question.key)
    }

    pub fn receive(&mut self, now: Instant, message: WorkerMessage<W>) {
        let output = &mut self.monitor.output;
        match message.0 {
            MessageKind::Ask(ask) => {
                let (question, query_source, token) = *ask;
                self.ask(now, question, query_source, token);
            }
            MessageKind::Review => {
                let pending: Vec<_> = self.pending.iter().map(|(id, _)| id).collect();
                pending.into_iter().for_each(|id| self.drive(now, id, Event::Tick));
            }
            MessageKind::GiveUp(min_age) => {
                let waited_for = self.pending.iter().filter(|(_, it)| {
                    !it.waiters.is_empty() && it.exchange.started + min_age <= now
                });
                for id in Vec::from_iter(waited_for.map(|(id, _)| id)) {
                    self.abort(now, id, ForwardError::GaveUp);
                }
            }
            MessageKind::Evict(victim) => self.evict(now, &victim),
            MessageKind::Suspect(suspicion) => self.monitor.prober.suspect(now, &suspicion, output),
            MessageKind::Check { member_ref, since } => {
                self.monitor.checks.start(now, member_ref, since, output)
            }
            MessageKind::Watch(routes) => self.monitor.watch(now, &routes),
        }
        self.start_internal_queries(now);
    }

    /// Fails the query in an expendable message that could not be delivered.
    pub fn reject(&mut self, message: WorkerMessage<W>) {
        if let MessageKind::Ask(ask) = message.0 {
            self.shed(ask.2);
        }
    }

    pub fn take_finished(&mut self) -> Option<(W, Answer)> {
        let next = self.finished.pop_front();
        if next.is_none() {
            self.finished.shrink_to(pending::USUAL_CAPACITY);
        }
        next
    }

    /// The next message, and the worker that it is for.
    pub fn take_message(&mut self) -> Option<(usize, WorkerMessage<W>)> {
        self.outgoing.pop_front()
    }

    pub fn waiting_clients(&self) -> usize {
        self.clients
    }

    fn send_to_worker(&mut self, worker: usize, kind: MessageKind<W>) {
        self.outgoing.push_back((worker, WorkerMessage(kind)));
    }
}
