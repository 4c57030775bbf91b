//! Taking permits under `max_concurrent`, and evicting queries for clients that hold fewer.

use std::sync::Arc;
use std::time::Instant;

use super::{ForwardError, Forwarder, MessageKind, QuerySource};
use crate::upstream::limits::permits::{Claim, Holder, Permit, Permits};
use crate::upstream::transport::Network;

impl<W, N: Network> Forwarder<W, N> {
    /// Takes one of `permits`, if there is such a limit.
    pub(super) fn permit(
        &mut self,
        permits: Option<&Arc<Permits>>,
        query_source: &QuerySource,
    ) -> Result<Option<Permit>, ForwardError> {
        let Some(permits) = permits else { return Ok(None) };
        let holder = Holder { client: query_source.peer.ip(), worker: self.worker };
        let (permit, victim) = permits.take(holder).ok_or_else(|| self.rejection(permits))?;
        if let Some(victim) = victim {
            self.send_to_worker(victim.holder.worker, MessageKind::Evict(victim));
        }
        Ok(Some(permit))
    }

    /// Ends one of the victim's exchanges, unless a permit has been freed meanwhile.
    pub(super) fn evict(&mut self, now: Instant, victim: &Claim) {
        if !victim.permits.is_exceeded() {
            return;
        }
        let victim_exchanges = || {
            let is_victims = |permit: &Permit| victim.names(permit);
            self.pending.iter().filter(move |(_, it)| it.permit.as_ref().is_some_and(is_victims))
        };
        let unshared = victim_exchanges().find(|(_, pending)| pending.waiters.len() == 1);
        if let Some((id, _)) = unshared.or_else(|| victim_exchanges().next()) {
            self.take_permit_from(now, id, victim);
        } else if let Some(next) = victim.permits.heaviest() {
            // Several queries chose the same victim, which has no exchange left on this worker.
            self.send_to_worker(next.holder.worker, MessageKind::Evict(next));
        }
    }

    /// Fails the victim's waiters. The exchange continues if another waiter can get a permit.
    fn take_permit_from(&mut self, now: Instant, id: usize, victim: &Claim) {
        let (error, client) = (self.rejection(&victim.permits), victim.holder.client);
        self.pending[id].permit = None;
        self.fail_waiters(id, |_, waiter| {
            (waiter.query_source.peer.ip() == client).then(|| error.clone())
        });
        let next_source = self.pending[id].waiters.first().map(|waiter| waiter.query_source);
        match next_source.map(|next_source| self.permit(Some(&victim.permits), &next_source)) {
            Some(Ok(permit)) => self.pending[id].permit = permit,
            Some(Err(_)) | None => self.abort(now, id, error),
        }
    }

    fn rejection(&self, permits: &Permits) -> ForwardError {
        self.totals.rejected.inc();
        ForwardError::TooConcurrent(permits.most.get())
    }
}
