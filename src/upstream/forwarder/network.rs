//! What the forwarder needs of the world: real sockets in the daemon, a model in the simulation.

use std::sync::Arc;
use std::time::Instant;

use crate::upstream::peer::Upstream;
use crate::wire::Protocol;

/// Names one attempt. The forwarder ignores news about one that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub(super) exchange: u32,
    pub(super) serial: u32,
}

/// Whether a query may queue behind others on a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Shared,
    /// Many servers answer one query at a time, and a probe must not wait behind its suspect.
    Alone,
}

pub struct Dispatch<'a> {
    pub ticket: Ticket,
    pub upstream: &'a Arc<Upstream>,
    pub protocol: Protocol,
    pub lane: Lane,
    /// Whether this is the first try at a client's question, so that another follows if it is lost.
    pub is_first: bool,
    /// The network gives it an ID.
    pub query: &'a [u8],
}

/// What a query looked like as it left.
#[derive(Clone, Copy, Debug)]
pub struct Imprint {
    pub id: u16,
    pub port: u16,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// The server closed a connection that it had answered on, as it is entitled to.
    Stale,
    Failed(Arc<str>),
}

/// Replies and faults are reported later, never from within these calls.
pub trait Network {
    /// A query on its way.
    type Flight;

    fn send(&mut self, now: Instant, dispatch: Dispatch<'_>) -> Self::Flight;

    /// Called once for each flight, however it ended.
    fn forget(&mut self, flight: Self::Flight);

    fn imprint(&self, flight: &Self::Flight) -> Option<Imprint>;
}
