//! Backups: later upstreams or fallbacks, whose replies hold only until an earlier one recovers.

use std::sync::{Arc, Weak};
use std::time::Instant;

use super::{Members, Route};
use crate::upstream::address_id::AddressId;
use crate::upstream::health::{HealthState, Recoveries};

/// The most seconds that a client may keep a backup's answer.
const ANSWER_TTL: u32 = 30;
/// The same for a denial, and for any reply if nothing will signal an earlier upstream's return.
const BRIEF_TTL: u32 = 5;

/// Where a reply came from, as far as that limits its use.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    pub backup: Option<Arc<Backup>>,
    /// The error came without a question section, so it is not specific to the question.
    pub is_bare_error: bool,
    /// The upstream that made the reply, or the last part of it. A cache hit has it too.
    pub upstream: Option<AddressId>,
    /// When the upstream was asked, which for a coalesced query is before that query came.
    pub asked: Option<Instant>,
}

impl Provenance {
    /// Adds the provenance of another reply that went into the same answer.
    pub fn merge(&mut self, other: Self) {
        self.backup = other.backup.or(self.backup.take());
        self.is_bare_error |= other.is_bare_error;
        self.upstream = other.upstream.or(self.upstream);
        self.asked = self.asked.into_iter().chain(other.asked).min();
    }
}

#[derive(Debug)]
pub struct Backup {
    configured: Weak<()>,
    /// The earlier upstreams' recoveries, with their counts when the backup was asked.
    earlier: Box<[(Recoveries, u32)]>,
    reason: Reason,
}

/// Why the earlier upstreams were skipped. Ordered by duration: the shortest-lived reason counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    /// An earlier upstream is healthy, and failed only this query.
    OneQuery,
    Outage,
    Loop,
}

impl Backup {
    /// `member` is asked instead of `earlier`, of which `looping` loop for the question.
    pub fn new(route: &Route, member: usize, earlier: Members, looping: Members) -> Self {
        let reason = |index: usize| match route.members[index].upstream.health.state() {
            _ if looping.has(index) => Reason::Loop,
            HealthState::Healthy => Reason::OneQuery,
            HealthState::Unreachable | HealthState::Silent | HealthState::Down => Reason::Outage,
        };
        let members = earlier.iter().map(|index| &route.members[index]);
        let counters =
            members.flat_map(|it| [&it.upstream.health.recoveries, &it.loops.recoveries]);
        Self {
            configured: route.members[member].upstream.while_configured(),
            earlier: counters.map(|counter| (counter.clone(), counter.count())).collect(),
            reason: earlier.iter().map(reason).min().unwrap_or(Reason::Outage),
        }
    }

    /// Whether an earlier upstream has come back, or the backup is no longer configured.
    pub fn has_ended(&self) -> bool {
        self.configured.strong_count() == 0
            || self.earlier.iter().any(|(counter, before)| counter.count() != *before)
    }

    /// Whether the next query would go to an earlier upstream again.
    pub fn is_for_one_query(&self) -> bool {
        self.reason == Reason::OneQuery
    }

    pub fn max_client_ttl(&self, is_answer: bool) -> u32 {
        if is_answer && !self.is_for_one_query() { ANSWER_TTL } else { BRIEF_TTL }
    }

    /// Unlimited during a loop, whose end probes will detect. An outage may end unnoticed.
    pub fn max_cache_ttl(&self, is_answer: bool) -> u32 {
        match self.reason {
            Reason::Loop => u32::MAX,
            Reason::OneQuery | Reason::Outage => self.max_client_ttl(is_answer),
        }
    }
}
