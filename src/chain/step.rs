//! The contract between a directive and the chain that runs it.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Failure, Skipping};
use crate::dns::wire::{Name, Protocol, Query};
use crate::trace::Trace;
use crate::upstream::{Provenance, Route};

/// Who asked, where and when.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    /// IPv4 clients of a dual-stack socket appear as IPv4.
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub protocol: Protocol,
    pub received: Instant,
    /// A reading of the clock that several queries of one batch share.
    pub clock: Option<Instant>,
}

impl Client {
    #[inline]
    pub fn now(&self) -> Instant {
        self.clock.unwrap_or_else(Instant::now)
    }

    #[inline]
    pub fn waited(&self) -> Duration {
        self.now().saturating_duration_since(self.received)
    }
}

/// One zone of a block, on one of the block's listeners.
#[derive(Debug, Clone)]
pub struct ServerZone {
    /// Its position in the block's list, for tables built at load time.
    pub index: usize,
    /// The listener as metrics label it, such as `dns://:53`.
    pub server: String,
    pub zone: Name,
}

/// A query as one plugin sees it, after any rewriting by those before it.
pub struct Request<'a> {
    pub query: &'a Query<'a>,
    pub client: &'a Client,
    pub server_zone: &'a ServerZone,
    /// Where the reply came from, once an upstream has had a part in it.
    pub provenance: Option<&'a Provenance>,
    /// Set for `unloop query`. The chain records each step, and a plugin may add what only it knows.
    pub trace: Option<&'a Trace>,
}

/// How the rest of the chain dealt with a query.
#[derive(Debug)]
pub enum Outcome {
    /// The reply buffer holds a reply, with any code.
    Answered,
    /// The reply buffer holds the error reply for this failure.
    Failed(Box<Failure>),
    /// The client gets no reply.
    Dropped,
}

/// Called when a subquery ends, with the request that the plugin first saw. The buffer holds
/// the subquery's reply, under the subquery's question. The result counts as the plugin's step.
pub type Resume = Box<dyn FnOnce(&Request<'_>, Outcome, &mut Vec<u8>) -> Step + Send>;

/// What a plugin wants done with a query.
pub enum Step {
    /// Hand it to the next plugin, and show this one the reply.
    Next,
    /// The reply buffer holds the reply.
    Reply,
    /// The reply buffer holds a reply that an upstream made, whose flags are to stay as they are.
    Relay(Provenance),
    /// As `Next`, but upstreams get only this long from the query's arrival.
    NextWithin(Duration),
    /// Take this step, and also run the rest of the chain in the background. Only this plugin sees
    /// the reply of that run.
    Fork(Box<Step>),
    Drop,
    Fail(Box<Failure>),
    /// Ask upstreams. Without `then`, their reply is this plugin's.
    Forward {
        route: Arc<Route>,
        then: Option<Resume>,
    },
    /// Run the plugins after this one on another query.
    Descend {
        query: Vec<u8>,
        then: Resume,
    },
    /// Resolve another query through the whole listener. Depth and number are limited.
    Lookup {
        query: Vec<u8>,
        then: Resume,
    },
}

impl Step {
    pub fn servfail(text: impl Into<Cow<'static, str>>) -> Self {
        Self::Fail(Box::new(Failure::servfail(text)))
    }
}

/// Passes a subquery's outcome on as the plugin's own.
impl From<Outcome> for Step {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Answered => Self::Reply,
            Outcome::Failed(failure) => Self::Fail(failure),
            Outcome::Dropped => Self::Drop,
        }
    }
}

/// A directive's handler of queries. Both methods run on a worker, so they must never block, and on
/// a cache hit the stock plugins must not allocate.
///
/// The chain sets RA, adds or removes the OPT and truncates, so plugins need not.
pub trait Plugin: Send + Sync + 'static {
    /// Sees a query on its way down. `reply` holds nothing of use on entry.
    fn step(&self, _request: &Request<'_>, _reply: &mut Vec<u8>) -> Step {
        Step::Next
    }

    /// Sees the reply on its way up, if this plugin's step was [`Step::Next`].
    fn on_reply(&self, _request: &Request<'_>, _outcome: &mut Outcome, _reply: &mut Vec<u8>) {}

    /// Which cache hits may skip this plugin. Only those up to the cache are asked.
    fn skipping(&self) -> Skipping<'_> {
        Skipping::None
    }
}
