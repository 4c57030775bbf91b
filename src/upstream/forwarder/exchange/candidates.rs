//! Which upstreams may be asked a question, and in what order.

use std::sync::atomic::Ordering::Relaxed;

use rand::Rng;
use rand::seq::SliceRandom;
use smallvec::SmallVec;

use crate::upstream::forwarder::Question;
use crate::upstream::forwarder::abandoned::Hold;
use crate::upstream::health::HealthState;
use crate::upstream::options::Policy;
use crate::upstream::route::{Members, Role, Route};

/// A route's members in the order that its policy gives them for one exchange.
#[derive(Default)]
pub struct Order(SmallVec<[u8; 16]>);

impl Order {
    #[inline]
    pub fn new(route: &Route, hold: Hold, rng: &mut impl Rng) -> Self {
        let mut order = SmallVec::<[u8; 16]>::new();
        (0..route.members.len() as u8).for_each(|index| order.push(index));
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
        if let Hold::AskLast(held) = hold {
            order.sort_by_key(|&index| held.has(index.into()));
        }
        Self(order)
    }

    pub(super) fn among(&self, members: Members) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&index| usize::from(index)).filter(move |&index| members.has(index))
    }

    pub(super) fn is_first(&self, member: usize) -> bool {
        self.0.first() == Some(&(member as u8))
    }

    /// The members that come before this one.
    pub(super) fn before(&self, member: usize) -> Members {
        self.0.iter().map(|&index| usize::from(index)).take_while(|&it| it != member).collect()
    }
}

/// A route's members, grouped by their state for one question at one moment.
pub struct Candidates {
    /// The members that may be asked. Includes fallbacks only once the others loop or are down.
    pub eligible: Members,
    /// Each eligible member is in exactly one of these four sets.
    pub healthy: Members,
    pub silent: Members,
    pub down: Members,
    pub looping: Members,
    /// Members excluded by [`Hold::DoNotAsk`]. They are not eligible.
    pub held: Members,
    /// Whether there are eligible members and all are down. A looping member never counts as down.
    pub is_all_down: bool,
    /// Whether a fallback will be eligible unless an upstream that is failing its checks replies.
    pub awaits_fallback: bool,
}

impl Candidates {
    /// `failed` holds the members that this exchange has found unreachable.
    pub fn for_query(question: &Question, hold: Hold, failed: Members) -> Self {
        let (route, name) = (&*question.route, question.key.name());
        let [mut regular, mut fallbacks, mut looping] = [Members::NONE; 3];
        let (mut unreachable, mut silent, mut down) = (failed, Members::NONE, Members::NONE);
        for (index, member) in route.members.iter().enumerate() {
            match member.role {
                Role::Primary => regular.add(index),
                Role::BehindStub { stub } if looping.has(stub) => regular.add(index),
                Role::BehindStub { .. } => continue,
                Role::Fallback => fallbacks.add(index),
            }
            if member.loops.covers(name, question.key.qtype) {
                looping.add(index);
            }
            match member.upstream.health.state() {
                HealthState::Healthy => {}
                HealthState::Unreachable => unreachable.add(index),
                HealthState::Silent => silent.add(index),
                HealthState::Down => down.add(index),
            }
        }
        let in_doubt = regular.without(looping).without(down);
        let (mut eligible, mut awaits_fallback) = (regular, false);
        if !fallbacks.is_empty() && in_doubt.without(unreachable).without(silent).is_empty() {
            let allowed = fallbacks.iter().filter(|&index| route.may_ask(index, name)).collect();
            // Without health checks no upstream is ever marked down, so a failed query is enough.
            if in_doubt.is_empty() || route.options.link.max_fails.is_none() {
                eligible = regular.or(allowed);
            } else {
                awaits_fallback = !allowed.is_empty();
            }
        }
        let held = match hold {
            Hold::DoNotAsk(held) => held.and(eligible),
            Hold::None | Hold::AskLast(_) => Members::NONE,
        };
        let eligible = eligible.without(held);
        let (looping, non_looping) = (eligible.and(looping), eligible.without(looping));
        let (silent, down) = (non_looping.and(silent), non_looping.and(down));
        Self {
            eligible,
            healthy: non_looping.without(silent).without(down),
            silent,
            down,
            looping,
            held,
            is_all_down: !down.is_empty() && down == eligible,
            awaits_fallback,
        }
    }
}

/// The members to relay another resolver's probe to: our first choices, ignoring loop verdicts.
///
/// If the probe avoided a looping upstream, its sender would wrongly conclude that the loop ended.
pub fn for_foreign_probe(question: &Question) -> Members {
    let (route, name) = (&*question.route, question.key.name());
    let with_role =
        |role| (0..route.members.len()).filter(move |&it| route.members[it].role == role);
    let is_up = |index: &usize| route.members[*index].upstream.health.state() != HealthState::Down;
    let mut chosen: Members = with_role(Role::Primary).filter(is_up).collect();
    if chosen.is_empty() {
        let allowed = with_role(Role::Fallback).filter(|&index| route.may_ask(index, name));
        chosen = allowed.filter(is_up).take(1).collect();
    }
    if chosen.is_empty() {
        chosen = with_role(Role::Primary).collect();
    }
    match route.options.policy {
        Policy::Sequential => chosen.iter().take(1).collect(),
        Policy::Random | Policy::RoundRobin => chosen,
    }
}
