//! When a batch of queries may leave in bundles, which saves the kernel work.
//!
//! Some drivers and packet filters drop bundles without a word. So only first tries are bundled,
//! whose loss a hedge makes good, and a socket whose bundles seem lost ends it for a good while.

use std::time::{Duration, Instant};

use crate::support::log;

/// Only a heavy load gives such batches. Any other leaves datagram by datagram, as a capture shows.
const MIN_BATCH: usize = 16;
const PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Bundling {
    resumes: Option<Instant>,
}

/// What became of one socket's queries.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub sent: usize,
    pub bundled: usize,
    pub answered: usize,
}

impl Bundling {
    pub fn suits(&self, now: Instant, batch: usize) -> bool {
        batch >= MIN_BATCH && self.resumes.is_none_or(|at| at <= now)
    }

    /// Judges a socket that no query waits on any more.
    pub fn review(&mut self, now: Instant, tally: Tally) {
        if tally.bundled > 0 && tally.sent.saturating_sub(tally.answered) >= tally.bundled / 2 {
            self.pause(now);
        }
    }

    pub fn pause(&mut self, now: Instant) {
        if self.resumes.replace(now + PAUSE).is_none_or(|at| at <= now) {
            log::debug!(
                "plugin/forward: bundles do not get through, so queries leave singly for {PAUSE:?}"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_bundles_pause_it_but_ordinary_loss_does_not() {
        let (now, mut bundling) = (Instant::now(), Bundling::default());
        bundling.review(now, Tally { sent: 64, bundled: 60, answered: 58 });
        bundling.review(now, Tally { sent: 8, bundled: 0, answered: 0 });
        assert_eq!([15, 16].map(|batch| bundling.suits(now, batch)), [false, true]);

        bundling.review(now, Tally { sent: 64, bundled: 60, answered: 4 });
        assert_eq!([now, now + PAUSE].map(|at| bundling.suits(at, 64)), [false, true]);
    }
}
