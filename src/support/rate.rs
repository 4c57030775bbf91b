//! A limit on how often something happens.

use std::time::{Duration, Instant};

/// Allows one event per interval, and a burst of them after a pause (the generic cell rate
/// algorithm).
#[derive(Clone, Debug)]
pub struct RateLimiter {
    interval: Duration,
    /// How far events may run ahead of the steady schedule.
    credit: Duration,
    next_slot: Option<Instant>,
}

impl RateLimiter {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, credit: interval * burst.saturating_sub(1), next_slot: None }
    }

    pub fn allows(&self, now: Instant) -> bool {
        self.wait(now).is_zero()
    }

    /// Counts an event, if one is allowed now.
    pub fn take(&mut self, now: Instant) -> bool {
        self.reserve(now, Duration::ZERO).is_some()
    }

    /// Books the earliest time for an event, unless that is more than `max_wait` away.
    pub fn reserve(&mut self, now: Instant, max_wait: Duration) -> Option<Instant> {
        let wait = Some(self.wait(now)).filter(|wait| *wait <= max_wait)?;
        self.next_slot = Some(self.next_slot.map_or(now, |slot| slot.max(now)) + self.interval);
        Some(now + wait)
    }

    /// Whether it has fully recovered, and so is as good as a new one.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.next_slot.is_none_or(|slot| slot <= now)
    }

    pub fn wait(&self, now: Instant) -> Duration {
        let ahead = self.next_slot.map(|slot| slot.saturating_duration_since(now));
        ahead.unwrap_or_default().saturating_sub(self.credit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_burst_is_followed_by_the_steady_rate() {
        let (start, mut rate) = (Instant::now(), RateLimiter::new(SECOND, 3));
        assert_eq!([(); 4].map(|()| rate.take(start)), [true, true, true, false]);
        assert_eq!([(); 2].map(|()| rate.take(start + SECOND)), [true, false]);
        assert!(rate.is_idle(start + 4 * SECOND));
    }

    #[test]
    fn reservations_are_evenly_spaced_up_to_the_patience() {
        let (start, mut rate) = (Instant::now(), RateLimiter::new(SECOND, 1));
        let booked = [(); 4].map(|()| rate.reserve(start, 2 * SECOND));
        assert_eq!(booked, [Some(start), Some(start + SECOND), Some(start + 2 * SECOND), None]);
    }
}
