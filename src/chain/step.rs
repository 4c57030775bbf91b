//! The contract between a directive and the chain that runs it.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::dns::wire::{ExtendedError, Name, Protocol, Query, Rcode};
use crate::upstream::{Provenance, Route, StandIn};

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

/// One of a block's keys on one of its listeners.
#[derive(Debug)]
pub struct ServerZone {
    /// Its position in [`super::Setup::server_zones`], for tables built at load time.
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
}

/// An error raised inside unloop, as opposed to an error code relayed from an upstream.
#[derive(Clone, Debug)]
pub struct Failure {
    pub rcode: Rcode,
    /// What `errors` logs.
    pub text: Cow<'static, str>,
    /// What the client is told, if it uses EDNS.
    pub extended: Option<ExtendedError<'static>>,
}

impl Failure {
    pub fn servfail(text: impl Into<Cow<'static, str>>) -> Self {
        Self { rcode: Rcode::SERVFAIL, text: text.into(), extended: None }
    }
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

/// Carries on when a subquery ends, with the request that the plugin first saw. The buffer holds
/// the subquery's reply, under the subquery's question. The result counts as the plugin's step.
pub type Resume = Box<dyn FnOnce(&Request<'_>, Outcome, &mut Vec<u8>) -> Step + Send>;

/// What a plugin wants done with a query.
pub enum Step {
    /// Hand it to the next plugin, and show this one the reply.
    Next,
    /// The reply buffer holds the reply.
    Reply,
    /// The reply buffer holds a stored reply, whose flags are to stay as they are. With `refresh`,
    /// the rest of the chain is run as well, for this plugin's eyes alone.
    Recalled {
        refresh: bool,
        stand_in: Option<Arc<StandIn>>,
    },
    /// As `Next`, but upstreams get only so long. `refresh` lets them finish in the background.
    Verify {
        patience: Duration,
        refresh: bool,
    },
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

/// A link of the chain. Both methods run on a worker, so they must never block, and on a cache hit
/// the stock plugins must not allocate.
///
/// The chain sets RA, adds or removes the OPT and truncates, so plugins need not.
pub trait Plugin: Send + Sync + 'static {
    /// Sees a query on its way down. `reply` holds nothing of use on entry.
    fn step(&self, _request: &Request<'_>, _reply: &mut Vec<u8>) -> Step {
        Step::Next
    }

    /// Sees the reply on its way up, if this plugin's step was [`Step::Next`].
    fn on_reply(&self, _request: &Request<'_>, _outcome: &mut Outcome, _reply: &mut Vec<u8>) {}

    /// What becomes of a query that this plugin passed on as the last of its chain, if not SERVFAIL.
    fn dead_end(&self, _request: &Request<'_>) -> Option<Step> {
        None
    }
}
