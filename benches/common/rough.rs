//! Two upstreams that disagree, behind a path that loses packets.
//!
//! Delays and losses follow from a seed and the name, so that every server meets the same ones.

use std::collections::HashMap;
use std::time::Duration;

use super::dns;
use super::names::{Name, mix};

/// Names outside it, such as those of health checks, get the same answer from both upstreams.
pub const ZONE: &str = "rough.example";

const CACHED: Duration = Duration::from_millis(1);
const SECOND_DELAY: Duration = Duration::from_millis(20);
/// The least that Linux waits before it sends a TCP segment again.
const TCP_RETRANSMISSION: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A recursive resolver: right, and slow for some names.
    First,
    /// Always quick, with other answers.
    Second,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Conditions {
    pub role: Role,
    /// The chance of losing a packet, in each direction. Below 1.
    pub loss: f64,
    pub seed: u64,
}

/// How many packets have been sent to the upstream for each name.
#[derive(Default)]
pub struct PacketCounts(HashMap<u64, u64>);

impl Conditions {
    /// Writes the reply, and returns how long it takes to arrive. `None` if it never does.
    pub fn answer(
        self,
        query: &[u8],
        is_tcp: bool,
        counts: &mut PacketCounts,
        reply: &mut Vec<u8>,
    ) -> Option<Duration> {
        let name = dns::question_name(query)?;
        let is_in_zone = dns::ends_with(name, Name::new(ZONE).wire());
        let key = mix(dns::hash(name) ^ mix(self.seed << 1 | self.role as u64));
        let delay = match self.role {
            Role::First if is_in_zone => recursion_time(key),
            Role::First => CACHED,
            Role::Second => SECOND_DELAY,
        };
        if self.role == Role::Second && is_in_zone {
            dns::answer_differently(query, reply)?;
        } else {
            dns::answer(query, reply)?;
        }

        let count = counts.0.entry(key).or_default();
        let mut retransmissions = Duration::ZERO;
        loop {
            *count += 1;
            let is_lost = |direction: u64| fraction(key, *count << 1 | direction) < self.loss;
            if !is_lost(0) && !is_lost(1) {
                return Some(delay + retransmissions);
            }
            if !is_tcp {
                return None;
            }
            // Loopback loses no segment, so add the wait that the loss would cause, which doubles.
            retransmissions = retransmissions * 2 + TCP_RETRANSMISSION;
        }
    }
}

fn recursion_time(key: u64) -> Duration {
    // Losses use the draws from 2 up.
    let between =
        |least: f64, most: f64| Duration::from_secs_f64(least + (most - least) * fraction(key, 1));
    match fraction(key, 0) {
        ..0.7 => CACHED,
        ..0.9 => between(0.001, 0.2),
        _ => between(0.2, 0.8),
    }
}

/// Evenly spread between 0 and 1, and independent for each `draw`.
fn fraction(key: u64, draw: u64) -> f64 {
    mix(key ^ mix(draw)) as f64 / u64::MAX as f64
}
