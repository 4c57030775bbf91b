//! The upstreams of one zone of one `forward` stanza.

pub mod backup;
pub mod private_zones;
pub mod verdicts;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use self::private_zones::PrivateZones;
use self::verdicts::Loops;
use super::health::HealthState;
use super::limits::StanzaLimits;
use super::metrics::Totals;
use super::options::Options;
use super::server::Upstream;
use super::{Id, next_id};
use crate::dns::wire::{Name, NameRef, Query};
use crate::trace::{Candidate, Event};

/// So that a set of members fits in one word.
pub const MAX_MEMBERS: usize = 64;

/// Immutable: a change of upstreams makes a new route.
pub struct Route {
    pub id: Id,
    pub zone: Name,
    /// In the order in which they were configured, with fallbacks last.
    pub members: Vec<Member>,
    pub options: Arc<Options>,
    pub limits: Arc<StanzaLimits>,
    pub totals: Totals,
    pub private: Arc<PrivateZones>,
    /// For `round_robin`.
    pub turn: AtomicU32,
}

#[derive(Clone)]
pub struct Member {
    pub upstream: Arc<Upstream>,
    pub role: Role,
    /// The file and line that configured this upstream.
    pub source: String,
    pub loops: Arc<Loops>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    /// An upstream of the local stub resolver at index `stub`, used for names on which that loops.
    BehindStub {
        stub: usize,
    },
    Fallback,
}

impl Route {
    pub fn new(
        zone: Name,
        members: Vec<Member>,
        options: Arc<Options>,
        limits: Arc<StanzaLimits>,
        private: Arc<PrivateZones>,
        totals: Totals,
    ) -> Self {
        debug_assert!(members.len() <= MAX_MEMBERS);
        Self {
            id: next_id(),
            zone,
            members,
            options,
            limits,
            private,
            totals,
            turn: AtomicU32::new(0),
        }
    }

    #[cfg(test)]
    pub fn for_test(
        endpoints: impl IntoIterator<Item = super::sources::address::Endpoint>,
        options: Options,
    ) -> Arc<Self> {
        let member = |endpoint| Member {
            upstream: Arc::new(Upstream::new(endpoint, options.link.clone(), &Default::default())),
            role: Role::Primary,
            source: "test".to_owned(),
            loops: Arc::new(Loops::new()),
        };
        let (members, limits) =
            (endpoints.into_iter().map(member).collect(), StanzaLimits::new(&options));
        Arc::new(Self::new(
            Name::root(),
            members,
            options.into(),
            limits.into(),
            Arc::default(),
            Totals::new(&Default::default()),
        ))
    }

    /// Whether a member may be sent this name. Private names never go to a fallback.
    pub fn may_ask(&self, member: usize, name: NameRef<'_>) -> bool {
        let Member { role, upstream, .. } = &self.members[member];
        *role != Role::Fallback || self.private.allows(name, upstream.endpoint.ip)
    }

    /// Whether a member is in use now. Those behind a stub are used only while the stub loops.
    pub fn is_active(&self, member: &Member) -> bool {
        match member.role {
            Role::BehindStub { stub } => self.members[stub].loops.any(|_| true),
            Role::Primary | Role::Fallback => true,
        }
    }

    /// The route as a trace shows it.
    pub fn describe(&self, query: &Query<'_>) -> Event {
        let candidate = |(index, member): (usize, &Member)| {
            let problem = match member.upstream.health.state() {
                _ if !self.may_ask(index, query.name()) => Some("gets no private names"),
                _ if member.loops.covers(query.name(), query.qtype) => Some("looping"),
                HealthState::Healthy => None,
                HealthState::Unreachable => Some("unreachable"),
                HealthState::Silent => Some("silent"),
                HealthState::Down => Some("down"),
            };
            Candidate {
                address: member.upstream.to_string(),
                source: member.source.clone(),
                fallback: member.role == Role::Fallback,
                problem: problem.map(str::to_owned),
            }
        };
        let active = self.members.iter().enumerate().filter(|(_, member)| self.is_active(member));
        Event::Route { zone: self.zone.to_string(), upstreams: active.map(candidate).collect() }
    }

    /// Whether both routes serve the same zone of the same stanza, as before and after a reload.
    pub fn is_same_stanza_and_zone(&self, other: &Self) -> bool {
        self.limits.stanza == other.limits.stanza && self.zone == other.zone
    }
}

/// One member of one route.
#[derive(Clone)]
pub struct MemberRef {
    pub route: Arc<Route>,
    pub index: usize,
}

impl MemberRef {
    pub fn member(&self) -> &Member {
        &self.route.members[self.index]
    }

    pub fn upstream(&self) -> &Upstream {
        &self.member().upstream
    }
}

/// Some of a route's members, by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Members(u64);

impl Members {
    pub const NONE: Self = Self(0);

    pub fn one(index: usize) -> Self {
        Self(1 << index)
    }

    /// All the positions that come before this one.
    pub fn before(index: usize) -> Self {
        Self((1 << index) - 1)
    }

    pub fn add(&mut self, index: usize) {
        self.0 |= 1 << index;
    }

    pub fn has(self, index: usize) -> bool {
        self.0 & 1 << index != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn first(self) -> Option<usize> {
        (!self.is_empty()).then(|| self.0.trailing_zeros() as usize)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        let rest = |left: &Self| Some(Self(left.0 & left.0.wrapping_sub(1)));
        std::iter::successors(Some(self), rest).map_while(Self::first)
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<usize> for Members {
    fn from_iter<I: IntoIterator<Item = usize>>(indexes: I) -> Self {
        indexes.into_iter().map(Self::one).fold(Self::NONE, Self::or)
    }
}
