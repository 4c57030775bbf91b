//! A real chain, cache and forwarder, with scripted upstreams and a simulated clock.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::chain::{ChainResult, Client, PendingQuery};
use crate::config::{Config, Loading};
use crate::corefile::Corefile;
use crate::dns::wire::{
    Flag, Message, Name, Owner, Protocol, Query, Rcode, RecordType, Reply, Section, build_query,
    header,
};
use crate::plugins::{Mode, ReloadState};
use crate::support::state_dir::StateDir;
use crate::sys::allocations::count_allocations;
use crate::upstream::{
    AttemptId, Dispatch, Fault, Forwarder, InFlightOwners, MONITOR_WORKER, Network, Routing,
    SentIdAndPort, WorkerMessage,
};

const WORKERS: usize = 2;
const WORKER_MESSAGE_DELAY: Duration = Duration::from_micros(20);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A query as an upstream got it. Upstream number N is at 10.0.0.N.
#[derive(Clone, Debug)]
pub struct Packet {
    /// Since the start.
    pub at: Duration,
    pub upstream: u8,
    pub name: String,
    pub protocol: Protocol,
    bytes: Vec<u8>,
}

pub enum Response {
    Reply(Duration, Vec<u8>),
    Refused,
    Lost,
}

impl Packet {
    /// The address 192.0.2.N, where N is the upstream's number.
    pub fn answer(&self, delay: Duration, ttl: u32) -> Response {
        self.reply(delay, Rcode::NOERROR, |reply| {
            reply.address(Section::Answer, Owner::Question, ttl, [192, 0, 2, self.upstream].into());
        })
    }

    pub fn deny(&self, delay: Duration, ttl: u32) -> Response {
        self.reply(delay, Rcode::NXDOMAIN, |reply| {
            let soa = [&[0; 18][..], &ttl.to_be_bytes()];
            reply.record(Section::Authority, Owner::Question, RecordType::SOA, ttl, &soa);
        })
    }

    pub fn fail(&self, delay: Duration) -> Response {
        self.reply(delay, Rcode::SERVFAIL, |_| {})
    }

    fn reply(&self, delay: Duration, rcode: Rcode, fill: impl FnOnce(&mut Reply<'_>)) -> Response {
        let mut bytes = Vec::new();
        fill(&mut Reply::new(&mut bytes, &Query::parse(&self.bytes).unwrap(), rcode));
        header::set_flag(&mut bytes, Flag::RecursionAvailable, true);
        Response::Reply(delay, bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Got {
    /// The address that this upstream gives.
    AddressOf(u8),
    Code(Rcode),
}

#[derive(Clone, Debug)]
pub struct Lookup {
    pub name: String,
    pub asked_at: Duration,
    pub took: Duration,
    /// `None` while it is pending.
    pub got: Option<Got>,
    pub ttl: Option<u32>,
}

/// A pending query, and the index of its lookup unless it is a cache refresh.
type Token = (PendingQuery, Option<usize>);

enum Event {
    Reply(usize, AttemptId, Result<Vec<u8>, Fault>),
    WorkerMessage(usize, WorkerMessage<Token>),
}

#[derive(Default)]
struct SimNet {
    unsent: Vec<(AttemptId, IpAddr, Protocol, Vec<u8>)>,
    in_flight: HashSet<AttemptId>,
}

impl Network for SimNet {
    type SendHandle = AttemptId;

    fn send(&mut self, _now: Instant, dispatch: Dispatch<'_>) -> AttemptId {
        let Dispatch { attempt, upstream, protocol, query, .. } = dispatch;
        self.unsent.push((attempt, upstream.endpoint.ip, protocol, query.to_vec()));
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

pub struct Rig {
    pub sent: Vec<Packet>,
    pub lookups: Vec<Lookup>,
    script: Box<dyn FnMut(&Packet) -> Response>,
    start: Instant,
    now: Instant,
    config: Config,
    workers: Vec<Forwarder<Token, SimNet>>,
    events: BTreeMap<(Instant, usize), Event>,
    scheduled: usize,
    forks: Vec<PendingQuery>,
}

impl Rig {
    /// One block with these directives, and this override file. `script` plays all the upstreams.
    pub fn new(
        directives: &str,
        overrides: &str,
        script: impl FnMut(&Packet) -> Response + 'static,
    ) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (config, routes) = runtime.block_on(async {
            let dir = tempfile::tempdir().unwrap();
            let state = StateDir::for_daemon(Some(dir.path()), None);
            std::fs::write(state.override_file(), overrides).unwrap();
            let (metrics, poller) = &Default::default();
            let mut routing = Routing::new(state, metrics, poller);
            let text = format!(". {{\n{}\n}}", directives.replace(';', "\n"));
            let corefile = Corefile::parse(Path::new("Corefile"), text.as_bytes(), 53).unwrap();
            let (overridden, reload_state) =
                (&routing.overridden_names(), &mut ReloadState::default());
            let loading = Loading {
                mode: Mode::Check,
                state_dir: dir.path(),
                metrics,
                poller,
                overridden,
                reload_state,
            };
            let config = Config::load(&corefile, loading).unwrap();
            routing.configure(config.routing_input());
            routing.refresh().await;
            (config, routing.routes().to_vec())
        });
        // The cache rejects replies to queries sent in the millisecond of its creation.
        let (now, owners) =
            (Instant::now() + ms(10), Arc::new(InFlightOwners::new(WORKERS, [0; 4])));
        let worker = |index| {
            Forwarder::new(
                index,
                owners.clone(),
                SimNet::default(),
                StdRng::seed_from_u64(index as u64),
                &Default::default(),
            )
        };
        let mut workers: Vec<_> = (0..WORKERS).map(worker).collect();
        workers[MONITOR_WORKER].receive(now, WorkerMessage::watch(routes));
        let (sent, lookups, events, forks) = Default::default();
        let script = Box::new(script);
        Self {
            sent,
            lookups,
            script,
            start: now,
            now,
            config,
            workers,
            events,
            scheduled: 0,
            forks,
        }
    }

    pub fn script(&mut self, script: impl FnMut(&Packet) -> Response + 'static) {
        self.script = Box::new(script);
    }

    pub fn elapsed(&self) -> Duration {
        self.now - self.start
    }

    pub fn sent_for(&self, name: &str) -> Vec<&Packet> {
        self.sent.iter().filter(|packet| packet.name == name).collect()
    }

    /// Asks for a name's address, and returns the position of the lookup.
    pub fn ask(&mut self, name: &str, protocol: Protocol) -> usize {
        let (position, asked_at) = (self.lookups.len(), self.elapsed());
        self.lookups.push(Lookup {
            name: name.into(),
            asked_at,
            took: Duration::ZERO,
            got: None,
            ttl: None,
        });
        let mut reply = Vec::new();
        let (served, _) = self.serve(name, protocol, &mut reply);
        self.dispatch(position % WORKERS, served, Some(position), &reply);
        position
    }

    /// Runs a query as far as it goes without waiting, and counts the allocations of that.
    pub fn serve(
        &mut self,
        name: &str,
        protocol: Protocol,
        reply: &mut Vec<u8>,
    ) -> (ChainResult, usize) {
        let bytes = build_query(name.parse::<Name>().unwrap().as_ref(), RecordType::A);
        let (address, now) = (SocketAddr::from(([127, 0, 0, 1], 53)), self.now);
        let client =
            Client { peer: address, local: address, protocol, received: now, clock: Some(now) };
        count_allocations(|| {
            let mut query = Query::parse(&bytes).unwrap();
            self.config.listeners[0].serve(&mut query, &client, reply, &mut self.forks)
        })
    }

    /// Asks over UDP, and runs until the reply.
    pub fn resolve(&mut self, name: &str) -> Lookup {
        let position = self.ask(name, Protocol::Udp);
        while self.lookups[position].got.is_none() {
            assert!(
                self.elapsed() < self.lookups[position].asked_at + ms(20_000),
                "no reply for {name}"
            );
            self.run_for(ms(1));
        }
        self.lookups[position].clone()
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        loop {
            self.collect();
            let timer = self.workers.iter_mut().filter_map(Forwarder::next_deadline).min();
            let event = self.events.first_key_value().map(|((at, _), _)| *at);
            let Some(next) = [event, timer].into_iter().flatten().min().filter(|at| *at <= end)
            else {
                return self.now = end;
            };
            self.now = self.now.max(next);
            match (Some(next) == event).then(|| self.events.pop_first().unwrap().1) {
                Some(Event::Reply(at, to, Ok(bytes))) => {
                    self.workers[at].on_reply(self.now, to, &bytes, false)
                }
                Some(Event::Reply(at, to, Err(fault))) => {
                    self.workers[at].on_fault(self.now, to, fault)
                }
                Some(Event::WorkerMessage(at, message)) => {
                    self.workers[at].receive(self.now, message)
                }
                None => self.workers.iter_mut().for_each(|worker| worker.on_time(self.now)),
            }
        }
    }

    /// Handles the answers, worker messages and packets that the forwarders have produced.
    fn collect(&mut self) {
        for worker in 0..WORKERS {
            let mut reply = Vec::new();
            loop {
                if let Some(((pending_query, lookup), answer)) =
                    self.workers[worker].take_finished()
                {
                    let served =
                        pending_query.resume(self.now, answer, &mut reply, &mut self.forks);
                    self.dispatch(worker, served, lookup, &reply);
                } else if let Some(refresh) = self.forks.pop() {
                    let served = refresh.start(&mut reply, &mut self.forks);
                    self.dispatch(worker, served, None, &reply);
                } else {
                    break;
                }
            }
            while let Some((to, message)) = self.workers[worker].take_message() {
                self.schedule(WORKER_MESSAGE_DELAY, Event::WorkerMessage(to, message));
            }
            for (attempt, ip, protocol, bytes) in
                std::mem::take(&mut self.workers[worker].network.unsent)
            {
                let IpAddr::V4(ip) = ip else { panic!("{ip} is no upstream of the rig") };
                let name = Query::parse(&bytes)
                    .unwrap()
                    .name()
                    .to_string()
                    .trim_end_matches('.')
                    .to_owned();
                let packet =
                    Packet { at: self.elapsed(), upstream: ip.octets()[3], name, protocol, bytes };
                match (self.script)(&packet) {
                    Response::Reply(delay, bytes) => {
                        self.schedule(delay, Event::Reply(worker, attempt, Ok(bytes)))
                    }
                    Response::Refused => {
                        let fault = Fault::Failed("connection refused".into());
                        self.schedule(ms(1), Event::Reply(worker, attempt, Err(fault)));
                    }
                    Response::Lost => {}
                }
                self.sent.push(packet);
            }
        }
    }

    fn dispatch(
        &mut self,
        worker: usize,
        served: ChainResult,
        lookup: Option<usize>,
        reply: &[u8],
    ) {
        match (served, lookup) {
            (ChainResult::Waiting(it), _) => {
                self.workers[worker].ask(
                    self.now,
                    it.question,
                    it.query_source,
                    (it.pending_query, lookup),
                );
            }
            (ChainResult::Reply, Some(position)) => {
                let (message, elapsed) = (Message::parse(reply).unwrap(), self.elapsed());
                let address =
                    message.answers().next().map(|record| Got::AddressOf(reply[record.end - 1]));
                let lookup = &mut self.lookups[position];
                assert_eq!(lookup.got.replace(address.unwrap_or(Got::Code(message.rcode()))), None);
                (lookup.took, lookup.ttl) =
                    (elapsed - lookup.asked_at, message.records().next().map(|it| it.ttl));
            }
            (ChainResult::Silence, None) => {}
            (ChainResult::Reply, None) | (ChainResult::Silence, Some(_)) => {
                panic!("a reply is missing or extra")
            }
        }
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), event);
    }
}
