//! Showing the packets of a question's attempts to whoever has asked for them.

use std::time::Instant;

use super::exchange::Attempt;
use super::{Forwarder, Question};
use crate::dns::wire::{Protocol, header};
use crate::upstream::sources::address::Endpoint;
use crate::upstream::transport::Network;

/// It runs on a worker, so it must never block.
pub trait Tap: Send + Sync {
    fn show(&self, packet: &TappedPacket<'_>);
}

pub struct TappedPacket<'a> {
    pub is_reply: bool,
    pub upstream: &'a Endpoint,
    pub protocol: Protocol,
    /// The port that the query left from, if that is known yet.
    pub local_port: Option<u16>,
    pub asked: Instant,
    pub bytes: &'a [u8],
}

impl<W, N: Network> Forwarder<W, N> {
    /// Shows the reply to an attempt that is in flight, or else its query.
    #[cold]
    pub(super) fn show_to_tap(&self, id: usize, attempt: &Attempt, reply: Option<&[u8]>) {
        let pending = &self.pending[id];
        let question @ Question { tap: Some(tap), .. } = &pending.exchange.question else { return };
        let in_flight = pending.in_flight.iter().rfind(|it| it.number == attempt.number);
        let sent_as = in_flight.and_then(|it| self.network.sent_id_and_port(&it.handle));
        let mut query = question.in_form(attempt.form);
        if let (Some(sent_as), None) = (&sent_as, reply) {
            header::set_id(query.to_mut(), sent_as.id);
        }
        tap.show(&TappedPacket {
            is_reply: reply.is_some(),
            upstream: &question.route.members[attempt.member].upstream.endpoint,
            protocol: attempt.protocol,
            local_port: sent_as.map(|it| it.port).filter(|&port| port != 0),
            asked: attempt.leaves_at,
            bytes: reply.unwrap_or(&query),
        });
    }
}
