//! What all workers know about how an upstream is doing.
//!
//! Every field stands alone, and a lost update only nudges an estimate, so none needs a lock.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

const MIN_HEDGE: Duration = Duration::from_millis(50);
pub const MAX_HEDGE: Duration = Duration::from_millis(400);
/// Lets a client reach the third upstream in well under a second.
const FIRST_HEDGE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Healthy,
    /// It has let a query go overdue, and sent nothing since. Queries no longer wait for it.
    Quiet,
    /// It has failed a check, but not yet enough of them.
    Failing,
    Down,
}

#[derive(Debug, Default)]
pub struct Health {
    max_fails: Option<NonZeroU32>,
    replies: AtomicU32,
    failed_checks: AtomicU32,
    quiet: AtomicBool,
    being_checked: AtomicBool,
    /// The estimators of RFC 6298, in microseconds. Zero until the first reply.
    round_trip: AtomicU32,
    variation: AtomicU32,
}

impl Health {
    pub fn new(max_fails: Option<NonZeroU32>) -> Self {
        Self { max_fails, ..Self::default() }
    }

    pub fn standing(&self) -> Standing {
        match self.failed_checks.load(Relaxed) {
            0 if self.quiet.load(Relaxed) => Standing::Quiet,
            0 => Standing::Healthy,
            failed if self.max_fails.is_some_and(|most| failed > most.get()) => Standing::Down,
            _ => Standing::Failing,
        }
    }

    pub fn round_trip(&self) -> Option<Duration> {
        let microseconds = NonZeroU32::new(self.round_trip.load(Relaxed))?;
        Some(Duration::from_micros(microseconds.get().into()))
    }

    /// How long to wait for a reply before asking elsewhere too.
    pub fn hedge(&self) -> Duration {
        let variation = Duration::from_micros(self.variation.load(Relaxed).into());
        let expected = self.round_trip().map(|round_trip| round_trip + 4 * variation);
        expected.map_or(FIRST_HEDGE, |expected| expected.clamp(MIN_HEDGE, MAX_HEDGE))
    }

    /// A number that changes with every reply.
    pub fn replies(&self) -> u32 {
        self.replies.load(Relaxed)
    }

    /// Any reply proves an upstream alive, whatever its code.
    pub fn heard(&self, round_trip: Duration) {
        self.replies.store(self.replies().wrapping_add(1), Relaxed);
        self.failed_checks.store(0, Relaxed);
        self.set_quiet(false);

        let sample = round_trip.as_micros().clamp(1, 60_000_000) as u32;
        let (smooth, variation) = match self.round_trip.load(Relaxed) {
            0 => (sample, sample / 2),
            old => {
                let variation = (3 * self.variation.load(Relaxed) + old.abs_diff(sample)) / 4;
                ((7 * old + sample) / 8, variation)
            }
        };
        self.round_trip.store(smooth, Relaxed);
        self.variation.store(variation, Relaxed);
    }

    pub fn set_quiet(&self, quiet: bool) {
        self.quiet.store(quiet, Relaxed);
    }

    pub fn check_failed(&self) {
        self.failed_checks.store(self.failed_checks.load(Relaxed).saturating_add(1), Relaxed);
    }

    /// Says whether the caller is the one who must get checks started.
    pub fn claim_checks(&self) -> bool {
        !self.being_checked.swap(true, Relaxed)
    }

    pub fn release_checks(&self) {
        self.being_checked.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_third_failed_check_brings_it_down_and_any_reply_back() {
        let health = Health::new(NonZeroU32::new(2));
        let after_each = [(); 3].map(|()| {
            health.check_failed();
            health.standing()
        });
        assert_eq!(after_each, [Standing::Failing, Standing::Failing, Standing::Down]);
        health.heard(Duration::from_millis(1));
        assert_eq!(health.standing(), Standing::Healthy);
    }

    #[test]
    fn the_hedge_follows_the_round_trip_within_its_bounds() {
        let hedge_after = |milliseconds| {
            let health = Health::default();
            (0..100).for_each(|_| health.heard(Duration::from_millis(milliseconds)));
            health.hedge().as_millis()
        };
        assert_eq!([0, 120, 900].map(hedge_after), [50, 120, 400]);
    }
}
