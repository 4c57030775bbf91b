//! What all the routes of a stanza use up together: `max_concurrent` and `max_qps`.

pub mod admission;
pub mod permits;
pub mod shares;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::permits::Permits;
use super::options::Options;
use super::{Id, next_id};
use crate::support::rate::RateLimiter;

/// The share of `max_qps` that probes of whole zones may take, however many zones there are.
const SHARE_OF_SWEEPS: u32 = 4;
const SWEEP_BURST: u32 = 4;
const SHARE_OF_EXPRESS: u32 = 20;

pub struct StanzaLimits {
    pub stanza: Id,
    pub queries: Option<Arc<Permits>>,
    /// Separate permits, so that looping queries cannot keep out the probes that would expose the loop.
    pub foreign_probes: Option<Arc<Permits>>,
    qps: Option<Mutex<QpsLimiter>>,
}

/// `common` and `express` together allow `max_qps`.
struct QpsLimiter {
    common: RateLimiter,
    /// For probes and checks, which would be of no use after a wait behind a flood.
    express: RateLimiter,
    sweeps: RateLimiter,
}

/// How long a packet may wait in the common queue, and in the express one.
#[derive(Clone, Copy)]
pub struct QueueLimit {
    pub common: Duration,
    pub express: Option<Duration>,
}

impl QpsLimiter {
    fn new(max_qps: NonZeroU32) -> Self {
        let interval = Duration::from_secs(1) / max_qps.get();
        Self {
            common: RateLimiter::new(interval * SHARE_OF_EXPRESS / (SHARE_OF_EXPRESS - 1), 1),
            express: RateLimiter::new(interval * SHARE_OF_EXPRESS, 1),
            sweeps: RateLimiter::new(interval * SHARE_OF_SWEEPS, SWEEP_BURST),
        }
    }

    fn departure(&mut self, now: Instant, max_wait: &QueueLimit) -> Option<Instant> {
        let express = max_wait.express.filter(|_| self.express.wait(now) < self.common.wait(now));
        let express = express.and_then(|max_wait| self.express.reserve(now, max_wait));
        express.or_else(|| self.common.reserve(now, max_wait.common))
    }
}

impl StanzaLimits {
    pub fn new(options: &Options) -> Self {
        Self {
            stanza: next_id(),
            queries: options.max_concurrent.map(Permits::new),
            foreign_probes: options.max_concurrent.map(Permits::new),
            qps: options.max_qps.map(QpsLimiter::new).map(Mutex::new),
        }
    }

    /// Books the time at which the next packet may leave, if that is within `max_wait`.
    pub fn departure(&self, now: Instant, max_wait: QueueLimit) -> Option<Instant> {
        self.qps.as_ref().map_or(Some(now), |qps| qps.lock().departure(now, &max_wait))
    }

    /// Books the time for a probe of a whole zone, if that is within `max_wait`.
    pub fn sweep_turn(&self, now: Instant, max_wait: Duration) -> Option<Instant> {
        self.qps.as_ref().map_or(Some(now), |qps| qps.lock().sweeps.reserve(now, max_wait))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_overtakes_a_full_queue_and_the_rate_still_holds() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        let mut qps = QpsLimiter::new(NonZeroU32::new(1000).unwrap());
        let mut flood = |express| -> Vec<_> {
            let max_wait = QueueLimit { common: second, express };
            std::iter::from_fn(|| qps.departure(now, &max_wait)).collect()
        };
        let (queries, probes) = (flood(None), flood(Some(second)));
        assert_eq!(probes[..2], [now, now + Duration::from_millis(20)]);
        let within_a_second = queries.iter().chain(&probes).filter(|&&at| at < now + second);
        assert!((1000..=1001).contains(&within_a_second.count()));
    }
}
