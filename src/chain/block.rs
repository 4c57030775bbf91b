//! A loaded server block, and running a query down its chain and the reply back up.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Failure, Offload, Outcome, Plugin, Request, ServerZone, Step};
use crate::cache::Store;
use crate::dns::wire::{Flag, Query, Reply, SAFE_UDP_SIZE, header};

pub struct Block {
    pub server_zones: Vec<ServerZone>,
    pub chain: Vec<Box<dyn Plugin>>,
    /// One for each plugin of `chain`.
    pub labels: Vec<PluginLabel>,
    /// The file and line where the block begins.
    pub source: String,
    pub cache: Option<Arc<Store>>,
    pub offload: Option<Offload>,
    pub options: BlockOptions,
}

/// What a trace calls a plugin.
#[derive(Clone)]
pub struct PluginLabel {
    pub directive: &'static str,
    /// The file and lines that configure it.
    pub source: Option<String>,
}

/// What applies to every query of a block, whichever plugin answers it.
#[derive(Clone, Copy, Default)]
pub struct BlockOptions {
    /// The most that a query's EDNS size counts for.
    pub udp_size: Option<u16>,
    /// How long a query may wait for upstreams.
    pub timeout: Option<Duration>,
    /// Whether replies that plugins make get the RA flag.
    pub offers_recursion: bool,
}

impl Block {
    /// Runs the plugins from `first` on, until one does more than pass the query along.
    #[inline]
    pub(super) fn descend(
        &self,
        first: usize,
        request: &Request<'_>,
        reply: &mut Vec<u8>,
    ) -> (usize, Step) {
        for (position, plugin) in self.chain.iter().enumerate().skip(first) {
            match plugin.step(request, reply) {
                Step::Next => {}
                Step::Reply => {
                    self.offer_recursion(reply);
                    return (position, Step::Reply);
                }
                step => return (position, step),
            }
        }
        (self.chain.len(), Step::servfail("no next plugin found"))
    }

    /// Shows a reply to the plugins that its query passed, last first.
    #[inline]
    pub(super) fn ascend(
        &self,
        passed: Range<usize>,
        request: &Request<'_>,
        outcome: &mut Outcome,
        reply: &mut Vec<u8>,
    ) {
        for plugin in self.chain[passed].iter().rev() {
            plugin.on_reply(request, outcome, reply);
        }
    }

    /// Writes the reply for a failure.
    pub(super) fn fail(
        &self,
        query: &Query<'_>,
        failure: Box<Failure>,
        reply: &mut Vec<u8>,
    ) -> Outcome {
        Reply::new(reply, query, failure.rcode);
        if let Some(error) = failure.extended {
            error.add_to(query, reply);
        }
        self.offer_recursion(reply);
        Outcome::Failed(failure)
    }

    pub(super) fn offer_recursion(&self, reply: &mut [u8]) {
        if self.options.offers_recursion {
            header::set_flag(reply, Flag::RecursionAvailable, true);
        }
    }

    /// Lowers the EDNS size of a query as parsed, and so the size of its replies.
    #[inline]
    pub(super) fn limit_size(&self, query: &mut Query<'_>) {
        if let Some(edns) = &mut query.edns {
            edns.udp_size = edns.udp_size.min(self.options.udp_size.unwrap_or(SAFE_UDP_SIZE));
        }
    }
}
