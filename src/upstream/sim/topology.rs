//! Random graphs of forwarders, and what is true of them.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::dns::wire::{Name, RecordType};
use crate::upstream::Policy;
use crate::upstream::route::verdicts::LoopScope;

/// A position in [`Topology::nodes`].
pub type NodeId = usize;

#[derive(Clone, Debug)]
pub enum Node {
    /// Answers every name.
    Authority,
    /// Another forwarder, which sends its own query and has no loop detection.
    Relay(Relay),
    Unloop {
        upstreams: Vec<NodeId>,
        policy: Policy,
        workers: usize,
    },
}

#[derive(Clone, Debug)]
pub struct Relay {
    pub next: NodeId,
    /// The questions that the relay forwards. It answers all others itself.
    pub passes: LoopScope,
    pub drops_probes: bool,
}

#[derive(Clone, Debug)]
pub struct Topology {
    pub nodes: Vec<Node>,
}

impl Topology {
    /// Every cycle has an unloop in it: relays alone would circle for ever, whatever unloop did.
    pub fn random(rng: &mut StdRng) -> Self {
        let (unloops, relays) = (rng.random_range(1..=4), rng.random_range(0..=4));
        let total = 1 + unloops + relays;
        let mut nodes = vec![Node::Authority];
        for _ in 0..unloops {
            let mut upstreams: Vec<_> = (1..total).collect();
            upstreams.shuffle(rng);
            upstreams.truncate(rng.random_range(1..=2));
            if rng.random_bool(0.7) {
                upstreams.push(0);
            }
            let policy = if rng.random_bool(0.75) { Policy::Sequential } else { Policy::Random };
            nodes.push(Node::Unloop { upstreams, policy, workers: rng.random_range(1..=3) });
        }
        while nodes.len() < total {
            let (suffix, only_type) = match rng.random_range(0..6) {
                0 => ("corp.example", None),
                1 => (".", Some(RecordType::AAAA)),
                _ => (".", None),
            };
            nodes.push(Node::Relay(Relay {
                next: rng.random_range(0..nodes.len()),
                passes: LoopScope { suffix: suffix.parse().unwrap(), only_type },
                drops_probes: rng.random_bool(0.2),
            }));
        }
        Self { nodes }
    }

    /// Whether any choice of upstreams leads every question in `scope` from `from` to `to`.
    pub fn can_reach(&self, from: NodeId, to: NodeId, scope: &LoopScope) -> bool {
        let (mut seen, mut open) = (vec![false; self.nodes.len()], vec![from]);
        while let Some(node) = open.pop() {
            if !std::mem::replace(&mut seen[node], true) {
                match &self.nodes[node] {
                    Node::Relay(relay) if relay.passes.includes(scope) => open.push(relay.next),
                    Node::Unloop { upstreams, .. } => open.extend(upstreams),
                    Node::Authority | Node::Relay(_) => {}
                }
            }
        }
        seen[to]
    }

    /// The path from `from` to `to` if each node takes its first upstream and passes probes on.
    pub fn first_choice_path(
        &self,
        from: NodeId,
        to: NodeId,
        name: &Name,
        qtype: RecordType,
    ) -> Option<Vec<NodeId>> {
        let (mut path, mut node) = (Vec::new(), from);
        while node != to && !path.contains(&node) {
            path.push(node);
            node = match &self.nodes[node] {
                Node::Relay(relay)
                    if !relay.drops_probes && relay.passes.covers(name.as_ref(), qtype) =>
                {
                    relay.next
                }
                Node::Unloop { upstreams, .. } => upstreams[0],
                Node::Authority | Node::Relay(_) => return None,
            };
        }
        (node == to).then_some(path)
    }
}
