//! Real forwarders on a simulated network, with a simulated clock.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::simulator::Simulator;
use super::topology::{Node, NodeId, Topology};
use crate::dns::wire::{
    Message, Name, Owner, Protocol, Query, Rcode, RecordType, Reply, Section, build_query, header,
};
use crate::upstream::sources::address::Endpoint;
use crate::upstream::transport::AttemptId;
use crate::upstream::{ForwardError, Member, Options, QuerySource, Question, Route, is_probe};

#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub loss: f64,
    pub max_delay: Duration,
}

/// Who is waiting for the reply to a packet.
#[derive(Clone)]
pub enum Sender {
    Client,
    Worker { node: NodeId, worker: usize, attempt: AttemptId },
    Relay { node: NodeId, behind: Box<Sender> },
}

pub enum Event {
    Query { to: NodeId, sender: Sender, packet: Vec<u8> },
    Reply { to: Sender, packet: Vec<u8> },
}

struct Instance {
    route: Arc<Route>,
    workers: Range<usize>,
}

pub struct World {
    pub topology: Topology,
    pub sim: Simulator<(Sender, Vec<u8>), Event>,
    conditions: Conditions,
    rng: StdRng,
    instances: BTreeMap<NodeId, Instance>,
    pub replies: HashMap<Name, Vec<Rcode>>,
    /// How many queries carried each name. Probes are not included.
    pub packets: HashMap<Name, u32>,
    pub probes: u32,
}

fn address(node: NodeId) -> SocketAddr {
    ([10, 0, 0, node as u8], 53).into()
}

impl World {
    pub fn new(topology: Topology, conditions: Conditions, mut rng: StdRng) -> Self {
        let mut sim = Simulator::new(Instant::now());
        let mut instances = BTreeMap::new();
        for (id, node) in topology.nodes.iter().enumerate() {
            let Node::Unloop { upstreams, policy, workers } = node else { continue };
            let options =
                Options { policy: *policy, failover: vec![Rcode::SERVFAIL], ..Options::default() };
            let endpoints = upstreams.iter().map(|&node| Endpoint::plain(address(node)));
            let route = Route::for_test(endpoints, options);
            let hash_keys = rng.random();
            let rngs = (0..*workers).map(|_| StdRng::from_rng(&mut rng));
            let workers = sim.add_daemon(vec![route.clone()], hash_keys, rngs);
            instances.insert(id, Instance { route, workers });
        }
        let (replies, packets) = Default::default();
        Self { topology, sim, conditions, rng, instances, replies, packets, probes: 0 }
    }

    /// For each upstream of each unloop node: the node, the upstream, and its route member.
    pub fn links(&self) -> impl Iterator<Item = (NodeId, NodeId, &Member)> {
        self.instances.iter().flat_map(|(&id, instance)| {
            let Node::Unloop { upstreams, .. } = &self.topology.nodes[id] else { unreachable!() };
            upstreams.iter().zip(&instance.route.members).map(move |(&to, member)| (id, to, member))
        })
    }

    /// A client's packets are never lost, so that each query must get its reply.
    pub fn ask(&mut self, to: NodeId, name: &Name, qtype: RecordType) {
        let packet = build_query(name.as_ref(), qtype);
        self.sim.schedule(Duration::ZERO, Event::Query { to, sender: Sender::Client, packet });
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.sim.now + duration;
        loop {
            self.collect();
            match self.sim.step(end) {
                ControlFlow::Continue(Some(event)) => self.handle(event),
                ControlFlow::Continue(None) => {}
                ControlFlow::Break(()) => return,
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Query { to, sender, packet } => self.deliver(to, sender, packet),
            Event::Reply { to: Sender::Relay { behind, .. }, packet } => {
                self.reply(*behind, packet)
            }
            Event::Reply { to: Sender::Worker { worker, attempt, .. }, packet } => {
                self.sim.workers[worker].on_reply(self.sim.now, attempt, &packet, false);
            }
            Event::Reply { to: Sender::Client, packet } => {
                let name = Message::parse(&packet).unwrap().name_at(header::LEN).unwrap();
                self.replies.entry(name).or_default().push(header::rcode(&packet));
            }
        }
    }

    fn deliver(&mut self, to: NodeId, sender: Sender, packet: Vec<u8>) {
        let query = Query::parse(&packet).unwrap();
        let is_probe = is_probe(query.name());
        match is_probe {
            true => self.probes += 1,
            false => *self.packets.entry(query.name().to_name()).or_default() += 1,
        }
        match &self.topology.nodes[to] {
            Node::Unloop { .. } => {
                let from = match sender {
                    Sender::Client => 255,
                    Sender::Worker { node, .. } | Sender::Relay { node, .. } => node,
                };
                let (peer, local) = (address(from), address(to));
                let query_source = QuerySource {
                    peer,
                    local,
                    protocol: Protocol::Udp,
                    deadline: None,
                    background: false,
                };
                let Instance { route, workers } = &self.instances[&to];
                let worker = &mut self.sim.workers[self.rng.random_range(workers.clone())];
                let question = Question::new(route.clone(), &query, false);
                worker.ask(self.sim.now, question, query_source, (sender, packet.clone()));
            }
            Node::Relay(relay)
                if relay.passes.covers(query.name(), query.qtype)
                    && !(is_probe && relay.drops_probes) =>
            {
                let sender = Sender::Relay { node: to, behind: Box::new(sender) };
                self.transmit(Event::Query { to: relay.next, sender, packet });
            }
            Node::Relay(_) | Node::Authority => {
                let mut reply = Vec::new();
                let mut writer = Reply::new(&mut reply, &query, Rcode::NOERROR);
                writer.record(Section::Answer, Owner::Question, query.qtype, 60, &[]);
                self.reply(sender, reply);
            }
        }
    }

    /// Schedules the packets and replies that the forwarders have produced.
    fn collect(&mut self) {
        let (mut packets, mut replies) = (Vec::new(), Vec::new());
        for (&node, instance) in &self.instances {
            for worker in instance.workers.clone() {
                let forwarder = &mut self.sim.workers[worker];
                for (attempt, to, _, packet) in forwarder.network.unsent.drain(..) {
                    let sender = Sender::Worker { node, worker, attempt };
                    packets.push(Event::Query { to: to.into(), sender, packet });
                }
                while let Some(((sender, query), answer)) = forwarder.take_finished() {
                    let mut failure = Vec::new();
                    let is_probe = matches!(answer, Err(ForwardError::ReturnedProbe));
                    let rcode = if is_probe { Rcode::NXDOMAIN } else { Rcode::SERVFAIL };
                    Reply::new(&mut failure, &Query::parse(&query).unwrap(), rcode);
                    replies.push((sender, answer.map_or(failure, |it| it.bytes.to_vec())));
                }
            }
        }
        packets.into_iter().for_each(|packet| self.transmit(packet));
        replies.into_iter().for_each(|(to, packet)| self.reply(to, packet));
    }

    fn reply(&mut self, to: Sender, packet: Vec<u8>) {
        match to {
            Sender::Client => self.sim.schedule(Duration::ZERO, Event::Reply { to, packet }),
            _ => self.transmit(Event::Reply { to, packet }),
        }
    }

    fn transmit(&mut self, packet: Event) {
        if !self.rng.random_bool(self.conditions.loss) {
            let delay = self.conditions.max_delay.mul_f64(self.rng.random_range(0.1..1.0));
            self.sim.schedule(delay, packet);
        }
    }
}
