//! Ending a loop that outlives its exchange.
//!
//! When a hedge is answered before the echo of the first try arrives, the echo finds nothing to
//! join and starts the same race again, for ever. If that upstream swallows probes, no verdict ends
//! it. So an upstream that was left unanswered several times in a row for one question is passed
//! over the next time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::upstream::route::Members;

const ROUNDS: u8 = 3;
/// As long as a try may wait for its reply.
const MEMORY: Duration = Duration::from_secs(2);
/// Questions that share a slot push each other out, which only delays the end of a ghost.
const SLOTS: u64 = 1024;

#[derive(Default)]
pub struct Ghosts {
    /// Spares the usual exchange the lock.
    haunted: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: HashMap<u64, Sighting>,
    last_expiry: Option<Instant>,
}

struct Sighting {
    question: u64,
    abandoned: Members,
    rounds: u8,
    expires: Instant,
}

/// What is remembered about a question as its exchange begins.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    rounds: u8,
    pub pass_over: Members,
}

impl Ghosts {
    pub(super) fn recall(&self, question: u64, now: Instant) -> History {
        if !self.haunted.load(Relaxed) {
            return History::default();
        }
        let mut state = self.state.lock();
        if state.last_expiry.is_none_or(|expiry| expiry <= now) {
            *state = State::default();
            self.haunted.store(false, Relaxed);
        }
        let slot = question % SLOTS;
        let is_it = |seen: &Sighting| seen.question == question && seen.expires > now;
        let seen = state.slots.get(&slot).is_some_and(is_it).then(|| state.slots.remove(&slot));
        match seen.flatten() {
            Some(seen) if seen.rounds >= ROUNDS => History { rounds: 0, pass_over: seen.abandoned },
            Some(seen) => History { rounds: seen.rounds, pass_over: Members::NONE },
            None => History::default(),
        }
    }

    /// Notes that an exchange ended while these members still had its query.
    pub(super) fn note(&self, question: u64, history: History, abandoned: Members, now: Instant) {
        // Ghosts may take turns, so those passed over stay in mind.
        let rounds = if history.pass_over.is_empty() { history.rounds + 1 } else { ROUNDS };
        let (abandoned, expires) = (abandoned.or(history.pass_over), now + MEMORY);
        let mut state = self.state.lock();
        state.slots.insert(question % SLOTS, Sighting { question, abandoned, rounds, expires });
        state.last_expiry = Some(expires);
        self.haunted.store(true, Relaxed);
    }
}
