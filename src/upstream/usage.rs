//! What all the routes of a stanza use up together: `max_concurrent` and `max_qps`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::options::Options;
use super::permits::Permits;
use super::rate::Rate;
use super::{Id, next_id};

/// The share of `max_qps` that probes of whole zones may take, however many zones there are.
const SHARE_OF_SWEEPS: u32 = 4;
const SWEEP_BURST: u32 = 4;

pub struct Usage {
    pub stanza: Id,
    pub queries: Option<Arc<Permits>>,
    /// Apart, so that a loop's queries cannot keep out the probes that would expose it.
    pub foreign_probes: Option<Arc<Permits>>,
    pace: Option<Mutex<Rate>>,
    sweeps: Option<Mutex<Rate>>,
}

impl Usage {
    pub fn new(options: &Options) -> Self {
        let interval = options.max_qps.map(|qps| Duration::from_secs(1) / qps.get());
        let rate = |share, burst| interval.map(|it| Mutex::new(Rate::new(it * share, burst)));
        Self {
            stanza: next_id(),
            queries: options.max_concurrent.map(Permits::new),
            foreign_probes: options.max_concurrent.map(Permits::new),
            pace: rate(1, 1),
            sweeps: rate(SHARE_OF_SWEEPS, SWEEP_BURST),
        }
    }

    /// Books the time at which the next packet may leave, if that is within `patience`.
    pub fn departure(&self, now: Instant, patience: impl FnOnce() -> Duration) -> Option<Instant> {
        self.pace.as_ref().map_or(Some(now), |pace| pace.lock().reserve(now, patience()))
    }

    /// Books the time for a probe of a whole zone, if that is within `patience`.
    pub fn sweep_turn(&self, now: Instant, patience: Duration) -> Option<Instant> {
        self.sweeps.as_ref().map_or(Some(now), |sweeps| sweeps.lock().reserve(now, patience))
    }
}
