//! The probes of other resolvers that have lately passed through.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::Nonce;
use crate::upstream::Id;

/// Longer than any probe lives.
const MEMORY: Duration = Duration::from_secs(5);
const CAPACITY: usize = 16_384;

#[derive(Default)]
pub struct Visitors {
    seen: HashSet<(Nonce, Id)>,
    by_age: VecDeque<(Instant, (Nonce, Id))>,
}

impl Visitors {
    /// Notes a probe at a stanza, and says whether it is there for the first time.
    ///
    /// When memory is full none counts as new: forgetting one could let it circle.
    pub fn is_new(&mut self, now: Instant, nonce: Nonce, stanza: Id) -> bool {
        while let Some((_, old)) = self.by_age.pop_front_if(|(at, _)| *at + MEMORY <= now) {
            self.seen.remove(&old);
        }
        let is_new = self.seen.len() < CAPACITY && self.seen.insert((nonce, stanza));
        if is_new {
            self.by_age.push_back((now, (nonce, stanza)));
        }
        is_new
    }
}
