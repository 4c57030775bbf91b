//! Queries that unloop sends for itself: health checks and loop probes.

use std::collections::VecDeque;
use std::time::Duration;

use rand::rngs::StdRng;

use super::ForwardError;
use super::probe_name::Nonce;
use super::route::Seat;
use super::transport::Lane;
use crate::dns::wire::{Protocol, Rcode};

/// Where the parts of the monitor leave what they want done.
pub struct Desk {
    pub rng: StdRng,
    pub errands: VecDeque<Errand>,
    /// Upstreams that have come back up, perhaps as something else.
    pub to_probe: Vec<super::Id>,
    /// Whether pending queries should take another look at their upstreams.
    pub has_news: bool,
}

/// One query to one upstream, with no hedge, failover or retry.
pub struct Errand {
    pub nonce: Nonce,
    pub seat: Seat,
    pub query: Vec<u8>,
    pub protocol: Protocol,
    pub lane: Lane,
    pub timeout: Duration,
}

pub type Ending = Result<Rcode, ForwardError>;
