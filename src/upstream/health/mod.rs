//! What all workers know about how an upstream is doing.
//!
//! Queries read only atomics, which are derived from statistics kept under a lock. A reply never
//! waits for that lock: if the lock is taken, the sample is dropped.

mod errors;
mod latency;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use errors::{ErrorChange, ReplyCode, UsualError};
pub use latency::Delays;

use self::errors::ErrorWindow;
use self::latency::Latency;
use crate::dns::wire::{Name, NameRef, RecordType};
use crate::support::rate::RateLimiter;

/// How often an upstream gets a trial of each kind.
const TRIAL_INTERVAL: Duration = Duration::from_millis(333);
/// Enough for the A and AAAA queries of two lookups.
const TRIAL_BURST: u32 = 4;
/// How often the question that is kept for health checks is replaced by a newer one.
const QUESTION_INTERVAL: Duration = Duration::from_secs(1);

/// Any reply makes an upstream healthy again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthState {
    Healthy,
    /// The network refused a query. Such failures are quick, so the upstream keeps its position.
    Unreachable,
    /// The upstream answered neither a query nor the checks that followed. Queries skip it.
    Silent,
    /// More than `max_fails` checks have failed in a row.
    Down,
}

/// Counts the times that an upstream has come back, from an outage or from a loop.
#[derive(Clone, Debug, Default)]
pub struct Recoveries(Arc<AtomicU32>);

impl Recoveries {
    pub fn count(&self) -> u32 {
        self.0.load(Relaxed)
    }

    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// An extra copy of a client's query, sent in case it succeeds. No client waits for it.
#[derive(Clone, Copy)]
pub enum Trial {
    /// To an upstream that is silent or down.
    AnyName,
    /// The same, for a name that a backup has denied: a DNS firewall may answer only such names.
    DeniedName,
    /// To a live upstream whose reply over UDP never comes, perhaps because it is too large.
    OverTcp,
}

/// A reply to a client's query.
pub struct Sample<'a> {
    pub round_trip: Duration,
    /// `None` if the query was of a kind that any resolver may refuse.
    pub code: Option<ReplyCode>,
    /// The question, if it would do as a health check.
    pub question: Option<(NameRef<'a>, RecordType)>,
}

pub struct Health {
    state: AtomicU8,
    replies: AtomicU32,
    pub recoveries: Recoveries,
    being_checked: AtomicBool,
    /// Copies of the estimates in `statistics`, in microseconds. Zero until the first reply.
    round_trip: AtomicU32,
    overdue_after: AtomicU32,
    repeat_after: AtomicU32,
    has_answered_clients: AtomicBool,
    statistics: Mutex<Statistics>,
    trials: Mutex<[RateLimiter; 3]>,
}

#[derive(Default)]
struct Statistics {
    latency: Latency,
    errors: ErrorWindow,
    answered: Option<(Name, RecordType, Instant)>,
}

impl Default for Health {
    fn default() -> Self {
        let health = Self {
            state: AtomicU8::new(HealthState::Healthy as u8),
            replies: 0.into(),
            recoveries: Recoveries::default(),
            being_checked: false.into(),
            round_trip: 0.into(),
            overdue_after: 0.into(),
            repeat_after: 0.into(),
            has_answered_clients: false.into(),
            statistics: Mutex::default(),
            trials: Mutex::new(std::array::from_fn(|_| {
                RateLimiter::new(TRIAL_INTERVAL, TRIAL_BURST)
            })),
        };
        health.publish(&Latency::default());
        health
    }
}

impl Health {
    pub fn state(&self) -> HealthState {
        use HealthState::{Down, Healthy, Silent, Unreachable};
        [Healthy, Unreachable, Silent, Down][usize::from(self.state.load(Relaxed))]
    }

    /// Moves to `state` if that is worse than the current one, and returns whether it was.
    pub fn worsen(&self, state: HealthState) -> bool {
        self.state.fetch_max(state as u8, Relaxed) < state as u8
    }

    pub fn round_trip(&self) -> Option<Duration> {
        NonZeroU32::new(self.round_trip.load(Relaxed)).map(|it| micros(it.get()))
    }

    /// `None` until a client's query is answered, since probes and checks may be far quicker.
    pub fn round_trip_of_queries(&self) -> Option<Duration> {
        self.round_trip().filter(|_| self.has_answered_clients.load(Relaxed))
    }

    pub fn delays(&self) -> Delays {
        Delays {
            overdue: micros(self.overdue_after.load(Relaxed)),
            repeat: micros(self.repeat_after.load(Relaxed)),
        }
    }

    /// How long the upstream must leave a query and the checks unanswered to count as silent.
    pub fn silence(&self) -> Duration {
        self.statistics.lock().latency.silence()
    }

    /// A number that changes with every reply.
    pub fn replies(&self) -> u32 {
        self.replies.load(Relaxed)
    }

    /// Any packet with the ID of a query proves an upstream alive, whatever is in it.
    pub fn heard(&self) {
        self.replies.store(self.replies().wrapping_add(1), Relaxed);
        if self.state() != HealthState::Healthy {
            self.state.store(HealthState::Healthy as u8, Relaxed);
            self.recoveries.add();
        }
    }

    /// Notes the round trip of a probe or a check.
    pub fn note_own_reply(&self, now: Instant, round_trip: Duration) {
        if let Some(mut statistics) = self.statistics.try_lock() {
            statistics.latency.add_internal(now, round_trip);
            self.publish(&statistics.latency);
        }
    }

    /// Records a reply. Returns a change if the upstream has begun or ceased to fail most queries.
    pub fn note_reply(&self, now: Instant, sample: Sample<'_>) -> Option<ErrorChange> {
        let Statistics { latency, errors, answered } = &mut *self.statistics.try_lock()?;
        latency.add(now, sample.round_trip);
        self.has_answered_clients.store(true, Relaxed);
        self.publish(latency);
        // A name that is slow to resolve would make a poor check.
        if let Some((name, qtype)) = sample.question
            && answered.as_ref().is_none_or(|(.., at)| now >= *at + QUESTION_INTERVAL)
            && latency.round_trip().is_some_and(|usual| sample.round_trip <= 2 * usual)
        {
            *answered = Some((name.to_name(), qtype, now));
        }
        errors.add(now, sample.code?)
    }

    fn publish(&self, latency: &Latency) {
        let store = |cell: &AtomicU32, time: Duration| cell.store(time.as_micros() as u32, Relaxed);
        let Delays { overdue, repeat } = latency.delays();
        store(&self.round_trip, latency.round_trip().unwrap_or_default());
        store(&self.overdue_after, overdue);
        store(&self.repeat_after, repeat);
    }

    /// A question that the upstream answered recently, for use as a health check.
    pub fn answered_question(&self) -> Option<(Name, RecordType)> {
        self.statistics.lock().answered.as_ref().map(|(name, qtype, _)| (name.clone(), *qtype))
    }

    /// The error that the upstream gives for nearly every query, if any.
    pub fn usual_error(&self, now: Instant) -> Option<UsualError> {
        self.statistics.lock().errors.usual(now)
    }

    /// Returns whether the rate limit allows a trial of this kind now, and counts it if so.
    pub fn take_trial(&self, now: Instant, kind: Trial) -> bool {
        self.trials.lock()[kind as usize].take(now)
    }

    /// Returns true if no health checks were running. The caller must then start them.
    pub fn claim_checks(&self) -> bool {
        !self.being_checked.swap(true, Relaxed)
    }

    pub fn release_checks(&self) {
        self.being_checked.store(false, Relaxed);
    }
}

fn micros(count: u32) -> Duration {
    Duration::from_micros(count.into())
}
