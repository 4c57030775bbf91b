//! The blocks that share an address, and the entry point for every query.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::block::Block;
use super::pending_query::{ChainResult, PendingQuery};
use super::{Client, Outcome, Request, Step};
use crate::cache::Hint;
use crate::corefile::Scheme;
use crate::dns::wire::{Class, ErrorCode, Name, Query, Rcode, RecordType, Reply, fit_to_client};
use crate::trace::Trace;

pub struct Listener {
    pub scheme: Scheme,
    /// The IPv6 wildcard stands for both families.
    pub address: SocketAddr,
    /// Whether `bind` chose the address.
    pub is_bound: bool,
    /// As metrics label it, such as `dns://:53`.
    pub label: String,
    pub timeouts: Timeouts,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// `None` for one on each worker.
    pub sockets: Option<usize>,
    pub handlers: Vec<ZoneHandler>,
    /// Positions in `handlers`. The root is kept apart, as it is often the only zone.
    pub by_zone: HashMap<Name, usize, ahash::RandomState>,
    pub root: Option<usize>,
    pub all_classes: bool,
    pub on_refused: OnRefused,
}

/// Called for each query that no block takes, with its REFUSED reply.
pub type OnRefused = Box<dyn Fn(&Query<'_>, &Client, &[u8]) + Send + Sync>;

/// The limits of a listener's TCP and TLS connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// The wait for a connection's first query.
    pub read: Duration,
    pub write: Duration,
    pub idle: Duration,
    pub max_queries: Option<u64>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            read: Duration::from_secs(3),
            write: Duration::from_secs(5),
            idle: Duration::from_secs(10),
            max_queries: None,
        }
    }
}

/// One zone of one block.
pub struct ZoneHandler {
    pub block: Arc<Block>,
    pub server_zone: usize,
}

impl ZoneHandler {
    pub fn request<'a>(&'a self, query: &'a Query<'a>, client: &'a Client) -> Request<'a> {
        Request {
            query,
            client,
            server_zone: &self.block.server_zones[self.server_zone],
            provenance: None,
            trace: None,
        }
    }
}

impl Listener {
    pub fn zones(&self) -> impl Iterator<Item = &Name> {
        self.handlers.iter().map(|handler| &handler.block.server_zones[handler.server_zone].zone)
    }

    /// Runs a query until it is answered or must wait. A cache hit allocates nothing.
    ///
    /// Background runs that plugins ask for are added to `forks`, to be started by the caller.
    #[inline]
    pub fn serve(
        self: &Arc<Self>,
        query: &mut Query<'_>,
        client: &Client,
        reply: &mut Vec<u8>,
        forks: &mut Vec<PendingQuery>,
    ) -> ChainResult {
        if query.edns.is_some_and(|edns| edns.version > 0) {
            let error = ErrorCode::NOT_SUPPORTED.saying("only EDNS version 0 is supported");
            Reply::new(reply, query, Rcode::BADVERS).opt(Some(error));
            return ChainResult::Reply;
        }
        let Some(index) = self.select(query) else { return self.refuse(query, client, reply) };
        let handler = &self.handlers[index];
        handler.block.limit_size(query);
        let request = handler.request(query, client);
        match handler.block.descend(0, &request, reply) {
            (position, Step::Reply | Step::Relay(_)) => {
                let mut outcome = Outcome::Answered;
                handler.block.ascend(0..position, &request, &mut outcome, reply);
                conclude(&request, &outcome, reply)
            }
            (position, step) => PendingQuery::new(self.clone(), *client, index, query, 0..position)
                .act(step, reply, forks),
        }
    }

    /// The zone of the block that takes a query.
    pub fn zone_for(&self, query: &Query<'_>) -> Option<&Name> {
        let handler = &self.handlers[self.select(query)?];
        Some(&handler.block.server_zones[handler.server_zone].zone)
    }

    /// The handler that takes a question, unless that depends on who asks.
    #[cfg(feature = "kernel-cache")]
    pub fn handler_for_every_client(&self, query: &Query<'_>) -> Option<&ZoneHandler> {
        Some(&self.handlers[self.select(query)?])
    }

    /// A query that records its way in `trace` once it is started. `None` if no block takes it.
    pub fn traced(
        self: &Arc<Self>,
        query: &Query<'_>,
        client: Client,
        trace: Trace,
    ) -> Option<PendingQuery> {
        let index = self.select(query)?;
        Some(PendingQuery::new(self.clone(), client, index, query, 0..0).with_trace(trace))
    }

    /// Starts loading the cache entries that a batch of queries will need. It changes nothing, but
    /// waiting for memory is otherwise most of what a hit costs outside the kernel.
    pub fn warm_cpu_cache<'a>(&self, queries: impl Iterator<Item = &'a Query<'a>>) {
        let cache = |query| self.handlers[self.select(query)?].block.cache.as_ref();
        Hint::prefetch_all(queries.filter_map(|query| cache(query)?.hint(query.key_hash())));
    }

    /// The longest zone wins, but for DS, which belongs to the parent side.
    #[inline]
    pub(super) fn select(&self, query: &Query<'_>) -> Option<usize> {
        if query.qclass != Class::IN && !self.all_classes {
            return None;
        }
        let mut matches = query.name().ancestors().filter_map(|zone| self.by_zone.get(zone.wire()));
        let found = match query.qtype {
            _ if self.by_zone.is_empty() => None,
            RecordType::DS => matches.last(),
            _ => matches.next(),
        };
        found.copied().or(self.root).filter(|&index| !self.handlers[index].block.chain.is_empty())
    }

    #[cold]
    fn refuse(&self, query: &Query<'_>, client: &Client, reply: &mut Vec<u8>) -> ChainResult {
        Reply::new(reply, query, Rcode::REFUSED);
        ErrorCode::NOT_AUTHORITATIVE
            .saying("no server block takes this query")
            .add_to(query, reply);
        fit_to_client(query, query.size_limit(client.protocol), reply);
        (self.on_refused)(query, client, reply);
        ChainResult::Reply
    }
}

/// The last step for a client's own query.
#[inline]
pub(super) fn conclude(
    request: &Request<'_>,
    outcome: &Outcome,
    reply: &mut Vec<u8>,
) -> ChainResult {
    if matches!(outcome, Outcome::Dropped) {
        return ChainResult::Silence;
    }
    fit_to_client(request.query, request.query.size_limit(request.client.protocol), reply);
    ChainResult::Reply
}
