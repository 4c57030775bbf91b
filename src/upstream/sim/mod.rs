//! The guarantees of loop detection, checked on seeded random graphs with loss and delay.
//!
//! `UNLOOP_SIMULATION_SEEDS=FIRST..END` runs other seeds.

pub mod simulator;
mod topology;
mod world;

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::topology::{Node, NodeId, Topology};
use self::world::{Conditions, World};
use super::HealthState;
use crate::dns::wire::{Name, Rcode, RecordType};

const TICK: Duration = Duration::from_millis(250);
const QUESTIONS: [(&str, RecordType); 3] = [
    ("public.test", RecordType::A),
    ("public.test", RecordType::AAAA),
    ("corp.example", RecordType::A),
];
/// Per link of the graph: three exchanges before a question is held, each with seven attempts that
/// pass two hops. An undetected loop would have no bound.
const MAX_PACKETS_PER_QUERY: u32 = 42;
const MAX_PROBES_PER_SECOND: u32 = 40;

/// An unloop, one of its upstreams, and a position in [`QUESTIONS`].
type LoopCase = (NodeId, NodeId, usize);

struct Simulation {
    world: World,
    rng: StdRng,
    is_lossless: bool,
    asked: Vec<(NodeId, Name)>,
    found: HashSet<LoopCase>,
    /// Probes skip an upstream that is down, so a loop through these nodes may go undetected.
    ever_down: HashSet<NodeId>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let topology = Topology::random(&mut rng);
        let conditions = Conditions {
            loss: [0.0, 0.0, 0.01, 0.05][rng.random_range(0..4)],
            max_delay: Duration::from_micros([100, 5000, 40_000][rng.random_range(0..3)]),
        };
        println!("seed {seed}: {conditions:?} {topology:?}");
        let world = World::new(topology, conditions, StdRng::from_rng(&mut rng));
        let (asked, found, ever_down) = Default::default();
        Self { world, rng, is_lossless: conditions.loss == 0.0, asked, found, ever_down }
    }

    fn ask_something(&mut self) {
        let links: Vec<_> = self.world.links().map(|(node, ..)| node).collect();
        let node = links[self.rng.random_range(0..links.len())];
        let (zone, qtype) = QUESTIONS[self.rng.random_range(0..QUESTIONS.len())];
        let name: Name = format!("q{}.{zone}", self.asked.len()).parse().unwrap();
        self.world.ask(node, &name, qtype);
        self.asked.push((node, name));
    }

    /// The loops that return every probe that is not lost, each with whether it has a verdict now.
    fn detectable_loops(&self) -> Vec<(LoopCase, bool)> {
        let mut loops = Vec::new();
        for (node, upstream, member) in self.world.links() {
            for question in 0..QUESTIONS.len() {
                let (name, qtype) = sample(question);
                let path = self.world.topology.first_choice_path(upstream, node, &name, qtype);
                if path.is_some_and(|path| {
                    path.iter().chain([&node]).all(|hop| !self.ever_down.contains(hop))
                }) {
                    loops.push((
                        (node, upstream, question),
                        member.loops.covers(name.as_ref(), qtype),
                    ));
                }
            }
        }
        loops
    }

    fn tick(&mut self) {
        self.world.run_for(TICK);
        for (node, upstream, member) in self.world.links() {
            if member.upstream.health.state() == HealthState::Down {
                self.ever_down.insert(upstream);
            }
            for verdict in member.loops.findings().iter().flat_map(|found| &found.verdicts) {
                let is_true = self.world.topology.can_reach(upstream, node, &verdict.scope);
                assert!(is_true, "false verdict of {node} on {upstream}: {verdict:?}");
            }
        }
        for (case, has_verdict) in self.detectable_loops() {
            assert!(has_verdict || !self.found.contains(&case), "{case:?} flapped");
            if has_verdict {
                self.found.insert(case);
            }
        }
    }

    /// Returns how many loops had to be found.
    fn check_loops_are_found(&self) -> usize {
        // Routine probes find a loop of the whole zone. A narrower loop is found only when a query
        // takes it, so it must be the first choice, with no other unloop on it to route around it.
        let topology = &self.world.topology;
        let is_due = |&((node, upstream, question), _): &(LoopCase, bool)| {
            let (name, qtype) = sample(question);
            let path = topology.first_choice_path(upstream, node, &name, qtype).unwrap();
            let is_first = matches!(&topology.nodes[node], Node::Unloop { upstreams, .. } if upstreams[0] == upstream);
            question == 0
                || is_first && path.iter().all(|&hop| matches!(topology.nodes[hop], Node::Relay(_)))
        };
        let due: Vec<_> = self.detectable_loops().into_iter().filter(is_due).collect();
        for (case, has_verdict) in &due {
            assert!(has_verdict, "{case:?} was not found");
        }
        due.len()
    }

    fn check_queries(&self) {
        let links = self.world.links().count() as u32;
        for (node, name) in &self.asked {
            let replies = self.world.replies.get(name).map_or(&[][..], Vec::as_slice);
            assert_eq!(replies.len(), 1, "replies to {name}");
            let has_way_out = self.world.links().any(|(from, to, _)| (from, to) == (*node, 0));
            if has_way_out && self.is_lossless {
                assert_eq!(replies[0], Rcode::NOERROR, "{name} at {node}");
            }
            let packets = self.world.packets[name];
            assert!(packets <= MAX_PACKETS_PER_QUERY * links, "{packets} packets for {name}");
        }
    }

    /// Turns every relay into an authority.
    fn check_healing(&mut self) {
        let nodes = &mut self.world.topology.nodes;
        let repaired =
            Vec::from_iter((0..nodes.len()).filter(|&id| matches!(nodes[id], Node::Relay(_))));
        for &id in &repaired {
            nodes[id] = Node::Authority;
        }
        self.world.run_for(Duration::from_secs(if self.is_lossless { 5 } else { 60 }));
        for (node, upstream, member) in self.world.links() {
            let is_stuck = repaired.contains(&upstream) && member.loops.findings().is_some();
            assert!(!is_stuck, "{node} has not taken {upstream} back");
        }
    }
}

fn sample(question: usize) -> (Name, RecordType) {
    let (zone, qtype) = QUESTIONS[question];
    (format!("any.{zone}").parse().unwrap(), qtype)
}

pub fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("UNLOOP_SIMULATION_SEEDS") else { return 0..80 };
    let (first, end) = text.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn loops_are_found_truly_steadily_and_at_a_bounded_cost() {
    let mut loops_found = 0;
    for seed in seeds() {
        let mut simulation = Simulation::new(seed);
        let began = simulation.world.sim.now;
        for _ in 0..240 {
            simulation.ask_something();
            simulation.tick();
        }
        (0..80).for_each(|_| simulation.tick());
        loops_found += simulation.check_loops_are_found();
        simulation.check_queries();
        let allowed = (simulation.world.sim.now - began).as_secs() as u32 * MAX_PROBES_PER_SECOND;
        assert!(simulation.world.probes <= allowed * simulation.world.links().count() as u32);

        // No query is still looping. Health checks repeat a question that was answered before.
        let health = simulation.world.links().map(|(.., member)| &member.upstream.health);
        let checked: Vec<_> = health.filter_map(|it| Some(it.answered_question()?.0)).collect();
        let settled = simulation.world.packets.clone();
        (0..20).for_each(|_| simulation.tick());
        for (_, name) in simulation.asked.iter().filter(|(_, name)| !checked.contains(name)) {
            assert_eq!(simulation.world.packets[name], settled[name], "{name} still circles");
        }
        simulation.check_healing();
    }
    assert!(loops_found >= seeds().count(), "the graphs have too few loops to prove anything");
}
