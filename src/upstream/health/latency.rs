//! An upstream's round-trip times, and the retransmission delays derived from them.

use std::time::{Duration, Instant};

const MIN_DELAY: Duration = Duration::from_millis(50);
/// The cap on the delay, unless the upstream is slow for all names. Otherwise a few slow names
/// would raise the delay until few repeats fitted into the default timeout.
const USUAL_MAX_DELAY: Duration = Duration::from_millis(400);
/// Used until a client's query is answered. A health check serves many queries, so goes sooner.
const FIRST_DELAYS: Delays =
    Delays { overdue: Duration::from_millis(250), repeat: Duration::from_millis(600) };
/// Leaves the next upstream time to answer within the client's first second.
const MIN_SILENCE: Duration = Duration::from_millis(800);
const MIN_SILENCE_MARGIN: Duration = Duration::from_millis(100);
/// The quickest and the slowest reply are remembered for one to two of these.
const WINDOW: Duration = Duration::from_secs(10);
const MAX_SAMPLE_MICROS: u128 = 60_000_000;

/// How long to wait for a reply before acting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delays {
    /// Before a health check, a loop probe and, when upstreams are raced, asking the next one.
    pub overdue: Duration,
    pub repeat: Duration,
}

/// Times are in microseconds.
#[derive(Default)]
pub struct Latency {
    /// The estimators of RFC 6298. Zero until the first reply.
    smoothed: u32,
    variation: u32,
    /// Once set, probes and checks no longer count: they may be far quicker than client queries.
    has_client_sample: bool,
    /// The quickest and the slowest reply of this window, and of the one before.
    ranges: [Option<(u32, u32)>; 2],
    window_end: Option<Instant>,
}

impl Latency {
    /// Adds the round trip of a client's query.
    pub fn add(&mut self, now: Instant, round_trip: Duration) {
        if !std::mem::replace(&mut self.has_client_sample, true) {
            self.smoothed = 0;
        }
        let sample = self.note_in_window(now, round_trip);
        self.smooth(sample);
    }

    /// Adds the round trip of a probe or a check.
    pub fn add_internal(&mut self, now: Instant, round_trip: Duration) {
        let sample = self.note_in_window(now, round_trip);
        if !self.has_client_sample {
            self.smooth(sample);
        }
    }

    fn note_in_window(&mut self, now: Instant, round_trip: Duration) -> u32 {
        let sample = round_trip.as_micros().clamp(1, MAX_SAMPLE_MICROS) as u32;
        if self.window_end.is_none_or(|end| end <= now) {
            (self.ranges, self.window_end) = ([None, self.ranges[0]], Some(now + WINDOW));
        }
        let (quickest, slowest) = self.ranges[0].unwrap_or((sample, sample));
        self.ranges[0] = Some((quickest.min(sample), slowest.max(sample)));
        sample
    }

    fn smooth(&mut self, sample: u32) {
        (self.smoothed, self.variation) = match self.smoothed {
            0 => (sample, sample / 2),
            old => ((7 * old + sample) / 8, (3 * self.variation + old.abs_diff(sample)) / 4),
        };
    }

    pub fn round_trip(&self) -> Option<Duration> {
        (self.smoothed > 0).then(|| super::micros(self.smoothed))
    }

    pub fn delays(&self) -> Delays {
        let expected = super::micros(self.smoothed + (4 * self.variation).max(self.smoothed / 4));
        let delay =
            expected.clamp(MIN_DELAY, super::micros(2 * self.smoothed).max(USUAL_MAX_DELAY));
        if self.has_client_sample {
            return Delays { overdue: delay, repeat: delay };
        }
        Delays { overdue: delay.max(FIRST_DELAYS.overdue), repeat: delay.max(FIRST_DELAYS.repeat) }
    }

    /// The slowest recent round trip, plus the least time that a health check takes.
    pub fn silence(&self) -> Duration {
        let ranges = || self.ranges.into_iter().flatten();
        let quickest = ranges().map(|(quickest, _)| quickest).min().unwrap_or(0);
        let slowest = ranges().map(|(_, slowest)| slowest).fold(self.smoothed, u32::max);
        (super::micros(slowest) + super::micros(quickest).max(MIN_SILENCE_MARGIN)).max(MIN_SILENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(milliseconds: impl IntoIterator<Item = u64>) -> Latency {
        let (now, mut latency) = (Instant::now(), Latency::default());
        milliseconds.into_iter().for_each(|it| latency.add(now, Duration::from_millis(it)));
        latency
    }

    #[test]
    fn no_repeat_is_due_before_the_usual_round_trip() {
        let repeats = [0, 120, 500, 2500].map(|usual| after([usual; 100]).delays().repeat);
        assert_eq!(repeats.map(|delay| delay.as_millis()), [50, 150, 625, 3125]);
    }

    #[test]
    fn a_few_slow_names_delay_a_repeat_only_so_far() {
        assert_eq!(after([1, 1, 1, 800]).delays().repeat, USUAL_MAX_DELAY);
    }

    #[test]
    fn a_quick_probe_does_not_hurry_the_first_queries() {
        let mut latency = Latency::default();
        latency.add_internal(Instant::now(), Duration::from_millis(1));
        assert_eq!(latency.delays(), FIRST_DELAYS);
    }

    #[test]
    fn silence_is_well_over_the_slowest_recent_reply() {
        assert_eq!(after([900; 100]).silence().as_millis(), 1800);
        let mut latency = after([1500].into_iter().chain([1; 100]));
        assert_eq!(latency.silence().as_millis(), 1600);
        for windows in [1, 2] {
            latency.add(Instant::now() + windows * WINDOW, Duration::from_millis(1));
        }
        assert_eq!(latency.silence(), MIN_SILENCE);
    }
}
