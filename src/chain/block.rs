//! A loaded server block, and the walk down and up its chain.

use std::ops::Range;
use std::sync::Arc;

use super::{Failure, Outcome, Plugin, Request, ServerZone, Step};
use crate::cache::Store;
use crate::dns::wire::{Flag, Query, Reply, SAFE_UDP_SIZE, header};
use crate::plugins::BlockSettings;
use crate::plugins::forward::Stanza;

pub struct Block {
    pub settings: BlockSettings,
    pub server_zones: Vec<ServerZone>,
    pub directives: Vec<&'static str>,
    pub chain: Vec<Box<dyn Plugin>>,
    pub cache: Option<Arc<Store>>,
    pub stanzas: Arc<[Stanza]>,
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
        let dead_end = self.chain.last().and_then(|last| last.dead_end(request));
        (self.chain.len(), dead_end.unwrap_or_else(|| Step::servfail("no next plugin found")))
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
        let mut writer = Reply::new(reply, query, failure.rcode);
        if failure.extended.is_some() {
            writer.opt(failure.extended);
        }
        self.offer_recursion(reply);
        Outcome::Failed(failure)
    }

    /// Sets RA on a reply of our own, if the block forwards.
    pub(super) fn offer_recursion(&self, reply: &mut [u8]) {
        if !self.stanzas.is_empty() {
            header::set_flag(reply, Flag::RecursionAvailable, true);
        }
    }

    /// Lowers the EDNS size of a query as parsed, and so the size of its replies, to what `bufsize` allows.
    #[inline]
    pub(super) fn limit_size(&self, query: &mut Query<'_>) {
        if let Some(edns) = &mut query.edns {
            edns.udp_size = edns.udp_size.min(self.settings.udp_size.unwrap_or(SAFE_UDP_SIZE));
        }
    }
}
