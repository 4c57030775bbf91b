//! A real chain, cache and forwarder, with scripted upstreams and a simulated clock.

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::path::Path;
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
use crate::upstream::{AttemptId, Fault, Routing, Simulator};

const WORKERS: usize = 2;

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

/// What comes back for one attempt of one worker.
type Event = (usize, AttemptId, Result<Vec<u8>, Fault>);

pub struct Rig {
    pub sent: Vec<Packet>,
    pub lookups: Vec<Lookup>,
    script: Box<dyn FnMut(&Packet) -> Response>,
    start: Instant,
    config: Config,
    sim: Simulator<Token, Event>,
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
                api_context: &routing.api_context(),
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
        let mut sim = Simulator::new(Instant::now() + ms(10));
        let rngs = (0..WORKERS).map(|index| StdRng::seed_from_u64(index as u64));
        sim.add_daemon(routes, [0; 4], rngs);
        let (sent, lookups, forks) = Default::default();
        Self { sent, lookups, script: Box::new(script), start: sim.now, config, sim, forks }
    }

    pub fn script(&mut self, script: impl FnMut(&Packet) -> Response + 'static) {
        self.script = Box::new(script);
    }

    pub fn elapsed(&self) -> Duration {
        self.sim.now - self.start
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
        let (address, now) = (SocketAddr::from(([127, 0, 0, 1], 53)), self.sim.now);
        let client = Client {
            peer: address,
            local: address,
            protocol,
            scheme: crate::corefile::Scheme::Dns,
            received: now,
            clock: Some(now),
        };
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
        let end = self.sim.now + duration;
        loop {
            self.collect();
            let ControlFlow::Continue(event) = self.sim.step(end) else { return };
            let Some((worker, attempt, outcome)) = event else { continue };
            match outcome {
                Ok(bytes) => {
                    self.sim.workers[worker].on_reply(self.sim.now, attempt, &bytes, false)
                }
                Err(fault) => self.sim.workers[worker].on_fault(self.sim.now, attempt, fault),
            }
        }
    }

    /// Handles the answers and packets that the forwarders have produced.
    fn collect(&mut self) {
        for worker in 0..WORKERS {
            let mut reply = Vec::new();
            loop {
                if let Some(((pending_query, lookup), answer)) =
                    self.sim.workers[worker].take_finished()
                {
                    let served =
                        pending_query.resume(self.sim.now, answer, &mut reply, &mut self.forks);
                    self.dispatch(worker, served, lookup, &reply);
                } else if let Some(refresh) = self.forks.pop() {
                    let served = refresh.start(&mut reply, &mut self.forks);
                    self.dispatch(worker, served, None, &reply);
                } else {
                    break;
                }
            }
            for (attempt, upstream, protocol, bytes) in
                std::mem::take(&mut self.sim.workers[worker].network.unsent)
            {
                let name = Query::parse(&bytes)
                    .unwrap()
                    .name()
                    .to_string()
                    .trim_end_matches('.')
                    .to_owned();
                let packet = Packet { at: self.elapsed(), upstream, name, protocol, bytes };
                match (self.script)(&packet) {
                    Response::Reply(delay, bytes) => {
                        self.sim.schedule(delay, (worker, attempt, Ok(bytes)))
                    }
                    Response::Refused => {
                        let fault = Fault::Failed("connection refused".into());
                        self.sim.schedule(ms(1), (worker, attempt, Err(fault)));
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
                self.sim.workers[worker].ask(
                    self.sim.now,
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
}
