//! The upstreams of one zone of one `forward` stanza.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::forwarder::Ghosts;
use super::options::Options;
use super::peer::Upstream;
use super::private::PrivateZones;
use super::rate::Rate;
use super::verdict::Loops;
use super::{Id, next_id};
use crate::wire::Name;

/// So that a set of members fits in one word.
pub const MAX_MEMBERS: usize = 64;
/// The share of `max_qps` that routine probes may take, however many zones there are to probe.
const SHARE_OF_SWEEPS: u32 = 4;
const SWEEP_BURST: u32 = 4;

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

/// What all the routes of a stanza use up together.
pub struct Usage {
    pub(super) stanza: Id,
    /// By [`Traffic`].
    exchanges: [AtomicU32; 2],
    pace: Option<Mutex<Rate>>,
    sweeps: Option<Mutex<Rate>>,
}

/// Each has the whole of `max_concurrent`, so that a loop's queries cannot keep out the probes that
/// would expose it.
#[derive(Clone, Copy)]
pub(super) enum Traffic {
    Queries,
    ForeignProbes,
}

/// One of the exchanges that `max_concurrent` allows.
pub(super) struct Permit(Arc<Usage>, Traffic);

impl Usage {
    pub(super) fn new(options: &Options) -> Self {
        let interval = options.max_qps.map(|qps| Duration::from_secs(1) / qps.get());
        let rate = |share, burst| interval.map(|it| Mutex::new(Rate::new(it * share, burst)));
        let (pace, sweeps) = (rate(1, 1), rate(SHARE_OF_SWEEPS, SWEEP_BURST));
        Self { stanza: next_id(), exchanges: Default::default(), pace, sweeps }
    }

    pub(super) fn permit(self: &Arc<Self>, traffic: Traffic, most: NonZeroU32) -> Option<Permit> {
        let one_more = |count| (count < most.get()).then_some(count + 1);
        let taken = self.exchanges[traffic as usize].try_update(Relaxed, Relaxed, one_more);
        taken.ok().map(|_| Permit(self.clone(), traffic))
    }

    /// When the next packet may leave under `max_qps`, if that is within `patience`.
    pub(super) fn departure(&self, now: Instant, patience: Duration) -> Option<Instant> {
        self.pace.as_ref().map_or(Some(now), |pace| pace.lock().reserve(now, patience))
    }

    /// Books the time for a routine probe.
    pub(super) fn sweep_turn(&self, now: Instant) -> Instant {
        self.sweeps.as_ref().and_then(|it| it.lock().reserve(now, Duration::MAX)).unwrap_or(now)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.exchanges[self.1 as usize].fetch_sub(1, Relaxed);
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
