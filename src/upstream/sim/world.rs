//! Real forwarders on a simulated network, with a simulated clock.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::topology::{Node, NodeId, Topology};
use crate::dns::wire::{
    Message, Name, Owner, Protocol, Query, Rcode, RecordType, Reply, Section, build_query, header,
};
use crate::upstream::sources::address::Endpoint;
use crate::upstream::transport::{AttemptId, Dispatch, Network, SentIdAndPort};
use crate::upstream::{
    ForwardError, Forwarder, InFlightOwners, MONITOR_WORKER, Member, Options, QuerySource,
    Question, Route, WorkerMessage, is_probe,
};

#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub loss: f64,
    pub max_delay: Duration,
}

/// Who is waiting for the reply to a packet.
#[derive(Clone)]
enum Sender {
    Client,
    Worker { node: NodeId, worker: usize, attempt: AttemptId },
    Relay { node: NodeId, behind: Box<Sender> },
}

enum Event {
    Query { to: NodeId, sender: Sender, packet: Vec<u8> },
    Reply { to: Sender, packet: Vec<u8> },
    WorkerMessage { node: NodeId, worker: usize, message: WorkerMessage<Waiter> },
}

type Waiter = (Sender, Vec<u8>);

#[derive(Default)]
struct SimNet {
    unsent: Vec<(AttemptId, NodeId, Vec<u8>)>,
    in_flight: HashSet<AttemptId>,
}

impl Network for SimNet {
    type SendHandle = AttemptId;

    fn send(&mut self, _now: Instant, dispatch: Dispatch<'_>) -> AttemptId {
        let IpAddr::V4(ip) = dispatch.upstream.endpoint.ip else { unreachable!() };
        self.unsent.push((dispatch.attempt, ip.octets()[3].into(), dispatch.query.to_vec()));
        assert!(self.in_flight.insert(dispatch.attempt));
        dispatch.attempt
    }

    fn forget(&mut self, handle: AttemptId) {
        assert!(self.in_flight.remove(&handle));
    }

    fn sent_id_and_port(&self, _handle: &AttemptId) -> Option<SentIdAndPort> {
        None
    }
}

struct Instance {
    route: Arc<Route>,
    workers: Vec<Forwarder<Waiter, SimNet>>,
}

pub struct World {
    pub topology: Topology,
    pub now: Instant,
    conditions: Conditions,
    rng: StdRng,
    instances: BTreeMap<NodeId, Instance>,
    events: BTreeMap<(Instant, u64), Event>,
    serial: u64,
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
        let now = Instant::now();
        let mut instances = BTreeMap::new();
        for (id, node) in topology.nodes.iter().enumerate() {
            let Node::Unloop { upstreams, policy, workers } = node else { continue };
            let options =
                Options { policy: *policy, failover: vec![Rcode::SERVFAIL], ..Options::default() };
            let endpoints = upstreams.iter().map(|&node| Endpoint::plain(address(node)));
            let route = Route::for_test(endpoints, options);
            let owners = Arc::new(InFlightOwners::new(*workers, rng.random()));
            let worker = |index| {
                Forwarder::new(
                    index,
                    owners.clone(),
                    SimNet::default(),
                    StdRng::from_rng(&mut rng),
                    &Default::default(),
                )
            };
            let mut workers: Vec<_> = (0..*workers).map(worker).collect();
            workers[MONITOR_WORKER].receive(now, WorkerMessage::watch(vec![route.clone()]));
            instances.insert(id, Instance { route, workers });
        }
        let (events, replies, packets) = Default::default();
        Self {
            topology,
            now,
            conditions,
            rng,
            instances,
            events,
            serial: 0,
            replies,
            packets,
            probes: 0,
        }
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
        self.schedule(Duration::ZERO, Event::Query { to, sender: Sender::Client, packet });
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        loop {
            self.collect();
            let workers = self.instances.values_mut().flat_map(|instance| &mut instance.workers);
            let timer = workers.filter_map(Forwarder::next_deadline).min();
            let event = self.events.first_key_value().map(|((at, _), _)| *at);
            let next = [timer, event].into_iter().flatten().min().filter(|next| *next <= end);
            self.now = next.unwrap_or(end).max(self.now);
            if next.is_none() {
                return;
            } else if next == event {
                let (_, event) = self.events.pop_first().unwrap();
                self.handle(event);
            } else {
                let workers =
                    self.instances.values_mut().flat_map(|instance| &mut instance.workers);
                workers.for_each(|worker| worker.on_time(self.now));
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Query { to, sender, packet } => self.deliver(to, sender, packet),
            Event::WorkerMessage { node, worker, message } => {
                self.instances.get_mut(&node).unwrap().workers[worker].receive(self.now, message);
            }
            Event::Reply { to: Sender::Relay { behind, .. }, packet } => {
                self.reply(*behind, packet)
            }
            Event::Reply { to: Sender::Worker { node, worker, attempt }, packet } => {
                let worker = &mut self.instances.get_mut(&node).unwrap().workers[worker];
                worker.on_reply(self.now, attempt, &packet, false);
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
            Node::Unloop { workers, .. } => {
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
                let (worker, instance) =
                    (self.rng.random_range(0..*workers), self.instances.get_mut(&to).unwrap());
                let question = Question::new(instance.route.clone(), &query, false);
                instance.workers[worker].ask(
                    self.now,
                    question,
                    query_source,
                    (sender, packet.clone()),
                );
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

    /// Schedules the packets, replies and worker messages that the forwarders have produced.
    fn collect(&mut self) {
        let (mut packets, mut replies, mut messages) = (Vec::new(), Vec::new(), Vec::new());
        for (&node, instance) in &mut self.instances {
            for (worker, forwarder) in instance.workers.iter_mut().enumerate() {
                for (attempt, to, packet) in forwarder.network.unsent.drain(..) {
                    packets.push(Event::Query {
                        to,
                        sender: Sender::Worker { node, worker, attempt },
                        packet,
                    });
                }
                while let Some(((sender, query), answer)) = forwarder.take_finished() {
                    let mut failure = Vec::new();
                    let is_probe = matches!(answer, Err(ForwardError::ReturnedProbe));
                    let rcode = if is_probe { Rcode::NXDOMAIN } else { Rcode::SERVFAIL };
                    Reply::new(&mut failure, &Query::parse(&query).unwrap(), rcode);
                    replies.push((sender, answer.map_or(failure, |it| it.bytes.to_vec())));
                }
                while let Some((worker, message)) = forwarder.take_message() {
                    messages.push(Event::WorkerMessage { node, worker, message });
                }
            }
        }
        packets.into_iter().for_each(|packet| self.transmit(packet));
        replies.into_iter().for_each(|(to, packet)| self.reply(to, packet));
        messages.into_iter().for_each(|message| self.schedule(Duration::from_micros(20), message));
    }

    fn reply(&mut self, to: Sender, packet: Vec<u8>) {
        match to {
            Sender::Client => self.schedule(Duration::ZERO, Event::Reply { to, packet }),
            _ => self.transmit(Event::Reply { to, packet }),
        }
    }

    fn transmit(&mut self, packet: Event) {
        if !self.rng.random_bool(self.conditions.loss) {
            let delay = self.conditions.max_delay.mul_f64(self.rng.random_range(0.1..1.0));
            self.schedule(delay, packet);
        }
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        self.serial += 1;
        self.events.insert((self.now + delay, self.serial), event);
    }
}
