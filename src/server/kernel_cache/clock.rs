//! Converting between the daemon's instants and the program's nanoseconds.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy)]
pub struct Clock {
    /// One moment, on both clocks.
    instant: Instant,
    kernel: Duration,
}

impl Clock {
    pub fn new() -> Self {
        let offset = namespace_offset().unwrap_or(0);
        // The thread may be held up between two readings, so the closest of several pairs counts.
        let pair = |_| (Instant::now(), clock_gettime(ClockId::Monotonic), Instant::now());
        let closest = (0..8).map(pair).min_by_key(|(before, _, after)| *after - *before);
        let (instant, own, _) = closest.unwrap_or_else(|| pair(0));
        let nanoseconds = own.tv_sec * 1_000_000_000 + own.tv_nsec - offset;
        Self { instant, kernel: Duration::from_nanos(nanoseconds.max(0).cast_unsigned()) }
    }

    pub fn to_kernel(self, time: Instant) -> u64 {
        (self.kernel + time.saturating_duration_since(self.instant)).as_nanos() as u64
    }

    pub fn to_instant(self, nanoseconds: u64) -> Instant {
        self.instant + Duration::from_nanos(nanoseconds).saturating_sub(self.kernel)
    }
}

/// A time namespace shifts our clock, but not the program's.
fn namespace_offset() -> Option<i64> {
    let text = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|word| word.parse::<i64>().ok());
    numbers.next()??.checked_mul(1_000_000_000)?.checked_add(numbers.next()??)
}
