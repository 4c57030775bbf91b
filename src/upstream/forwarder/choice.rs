//! Which upstream to ask next.

use std::sync::atomic::Ordering::Relaxed;

use rand::Rng;
use rand::seq::SliceRandom;
use smallvec::SmallVec;

use super::question::Question;
use crate::upstream::health::Standing;
use crate::upstream::options::Policy;
use crate::upstream::route::{Members, Role, Route};

/// A route's members in the order that its policy gives them for one exchange.
#[derive(Default)]
pub struct Order(SmallVec<[u8; 16]>);

impl Order {
    pub fn new(route: &Route, rng: &mut impl Rng) -> Self {
        let mut order: SmallVec<[u8; 16]> = (0..route.members.len() as u8).collect();
        let regular = route.members.iter().take_while(|one| one.role != Role::Fallback).count();
        match route.options.policy {
            _ if regular < 2 => {}
            Policy::Sequential => {}
            Policy::Random => order[..regular].shuffle(rng),
            Policy::RoundRobin => {
                let turn = route.turn.fetch_add(1, Relaxed).wrapping_add(1) as usize;
                order[..=turn % regular].rotate_right(1);
            }
        }
        Self(order)
    }

    pub fn first_of(&self, members: Members) -> Option<usize> {
        self.0.iter().map(|&index| usize::from(index)).find(|&index| members.has(index))
    }

    pub fn rank(&self, member: usize) -> usize {
        self.0.iter().position(|&index| usize::from(index) == member).unwrap_or(usize::MAX)
    }
}

/// How a route's members stand for one question at one moment.
pub struct Field {
    /// Those that may be asked: fallbacks are among them only when their time has come.
    pub eligible: Members,
    pub looping: Members,
    pub down: Members,
}

impl Field {
    /// `unreachable` are those that the network has refused during this exchange.
    pub fn survey(question: &Question, unreachable: Members) -> Self {
        let (route, name) = (&*question.route, question.key.name.as_ref());
        let [mut regular, mut fallbacks, mut looping, mut failing, mut down] = [Members::NONE; 5];
        for (index, member) in route.members.iter().enumerate() {
            match member.role {
                Role::Primary => regular.add(index),
                Role::StandIn { stub } if looping.has(stub) => regular.add(index),
                Role::StandIn { .. } => continue,
                Role::Fallback => fallbacks.add(index),
            }
            if member.loops.covers(name, question.key.qtype) {
                looping.add(index);
            }
            match member.upstream.health.standing() {
                Standing::Healthy | Standing::Quiet => {}
                Standing::Failing => failing.add(index),
                Standing::Down => down.add(index),
            }
        }
        let lost = looping.or(failing).or(down).or(unreachable);
        let falls_back = !fallbacks.is_empty()
            && regular.without(lost).is_empty()
            && !route.private.contains(name);
        let eligible = if falls_back { regular.or(fallbacks) } else { regular };
        Self { eligible, looping: looping.and(eligible), down }
    }

    pub fn sound(&self) -> Members {
        self.eligible.without(self.looping).without(self.down)
    }

    /// Whether there are upstreams, and every one is down. Any that loops is alive enough to try.
    pub fn is_all_down(&self) -> bool {
        self.sound().is_empty() && self.looping.is_empty() && !self.eligible.is_empty()
    }
}

/// Where another resolver's probe goes: wherever its queries could go first if we had no verdicts.
///
/// Were it to go round a loop of ours, its sender would take that loop for healed, as would we.
pub fn for_foreign_probe(question: &Question) -> Members {
    let route = &*question.route;
    let with_role = |role| -> Members {
        route
            .members
            .iter()
            .enumerate()
            .filter(|(_, one)| one.role == role)
            .map(|(i, _)| i)
            .collect()
    };
    let is_up = |index: &usize| route.members[*index].upstream.health.standing() != Standing::Down;
    let primaries = with_role(Role::Primary);
    let mut chosen: Members = primaries.iter().filter(is_up).collect();
    if chosen.is_empty() && !route.private.contains(question.key.name.as_ref()) {
        chosen = with_role(Role::Fallback).iter().filter(is_up).take(1).collect();
    }
    if chosen.is_empty() {
        chosen = primaries;
    }
    match route.options.policy {
        Policy::Sequential => chosen.iter().take(1).collect(),
        Policy::Random | Policy::RoundRobin => chosen,
    }
}
