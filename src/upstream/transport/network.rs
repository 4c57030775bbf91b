//! How the forwarder sends queries: real sockets in the daemon, a model in the simulation.

use std::sync::Arc;
use std::time::Instant;

use crate::dns::wire::Protocol;
use crate::upstream::server::Upstream;

/// Names one attempt. The forwarder ignores replies to one that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttemptId {
    pub exchange: u32,
    pub serial: u32,
}

/// How urgent a query is, which decides the connections that it may go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// A client's query, on its first way to this upstream. It may queue behind others.
    Shared,
    /// Many servers answer one query at a time, and a probe must not wait behind a looping query.
    Idle,
    /// A query that left at this time is late, perhaps because its connection is dead. So this one
    /// needs a new connection, or one that has brought a reply since and would not hold it up.
    AliveSince(Instant),
}

pub struct Dispatch<'a> {
    pub attempt: AttemptId,
    pub upstream: &'a Arc<Upstream>,
    pub protocol: Protocol,
    pub lane: Lane,
    /// The network gives it an ID.
    pub query: &'a [u8],
}

/// What a query looked like as it left.
#[derive(Clone, Copy, Debug)]
pub struct SentIdAndPort {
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
    type SendHandle;

    fn send(&mut self, now: Instant, dispatch: Dispatch<'_>) -> Self::SendHandle;

    /// Called once for each handle, however it ended.
    fn forget(&mut self, handle: Self::SendHandle);

    fn sent_id_and_port(&self, handle: &Self::SendHandle) -> Option<SentIdAndPort>;
}
