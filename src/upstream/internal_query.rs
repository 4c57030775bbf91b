//! Queries that unloop sends for itself: health checks and loop probes.

use std::collections::VecDeque;
use std::time::Duration;

use rand::rngs::StdRng;

use super::ForwardError;
use super::probe_name::Nonce;
use super::route::MemberRef;
use super::transport::Lane;
use crate::dns::wire::{Protocol, Rcode};

/// What the health checks and the prober ask the forwarder to do.
pub struct MonitorOutput {
    pub rng: StdRng,
    pub internal_queries: VecDeque<InternalQuery>,
    /// Upstreams that have come back up. They may have been reconfigured, so they are probed for loops.
    pub to_probe: Vec<super::Id>,
    /// Whether pending queries should take another look at their upstreams.
    pub has_changes: bool,
}

/// One query to one upstream, with no hedge, failover or retry.
pub struct InternalQuery {
    pub nonce: Nonce,
    pub member_ref: MemberRef,
    pub query: Vec<u8>,
    pub protocol: Protocol,
    pub lane: Lane,
    pub timeout: Duration,
}

pub type InternalResult = Result<Rcode, ForwardError>;
