//! The upstreams of one zone of one `forward` stanza.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::forwarder::Ghosts;
use super::options::Options;
use super::peer::Upstream;
use super::private::PrivateZones;
use super::usage::Usage;
use super::verdict::Loops;
use super::{Id, next_id};
use crate::wire::Name;

/// So that a set of members fits in one word.
pub const MAX_MEMBERS: usize = 64;

/// It never changes: a change of upstreams makes a new route.
pub struct Route {
    pub(super) id: Id,
    pub zone: Name,
    /// In the order in which they were configured, with fallbacks last.
    pub members: Vec<Member>,
    pub(super) options: Arc<Options>,
    pub(super) usage: Arc<Usage>,
    pub(super) private: Arc<PrivateZones>,
    pub(super) ghosts: Ghosts,
    /// For `round_robin`.
    pub(super) turn: AtomicU32,
}

#[derive(Clone)]
pub struct Member {
    pub upstream: Arc<Upstream>,
    pub role: Role,
    /// The file and line that named it.
    pub source: String,
    pub loops: Arc<Loops>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    /// A server of a local stub, used where the stub, the member at this position, loops.
    StandIn {
        stub: usize,
    },
    Fallback,
}

impl Route {
    pub(super) fn new(
        zone: Name,
        members: Vec<Member>,
        options: Arc<Options>,
        usage: Arc<Usage>,
        private: Arc<PrivateZones>,
    ) -> Self {
        debug_assert!(members.len() <= MAX_MEMBERS);
        let (ghosts, turn) = Default::default();
        Self { id: next_id(), zone, members, options, usage, private, ghosts, turn }
    }

    /// Whether a member has any part to play at the moment.
    pub fn is_active(&self, member: &Member) -> bool {
        match member.role {
            Role::StandIn { stub } => self.members[stub].loops.any(|_| true),
            Role::Primary | Role::Fallback => true,
        }
    }

    /// Whether the two are for the same zone of the same stanza, though perhaps at different times.
    pub(super) fn is_same_place(&self, other: &Self) -> bool {
        self.usage.stanza == other.usage.stanza && self.zone == other.zone
    }
}

/// One member of one route.
#[derive(Clone)]
pub(super) struct Seat {
    pub route: Arc<Route>,
    pub index: usize,
}

impl Seat {
    pub fn member(&self) -> &Member {
        &self.route.members[self.index]
    }

    pub fn upstream(&self) -> &Upstream {
        &self.member().upstream
    }
}

/// Some of a route's members, by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Members(u64);

impl Members {
    pub const NONE: Self = Self(0);

    pub fn one(index: usize) -> Self {
        Self(1 << index)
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

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn first(self) -> Option<usize> {
        (!self.is_empty()).then(|| self.0.trailing_zeros() as usize)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MAX_MEMBERS).filter(move |&index| self.has(index))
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
