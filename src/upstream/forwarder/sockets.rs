//! Feeding the forwarder from real sockets. The simulations feed it from a model instead.

use std::time::Instant;

use super::Forwarder;
use crate::dns::wire::header;
use crate::sys::RecvBatch;
use crate::upstream::transport::{MAX_DATAGRAM, Transports};

impl<W> Forwarder<W, Transports> {
    /// Sends the datagrams that have been queued, in one batch for each upstream.
    pub fn flush(&mut self, now: Instant) {
        self.network.udp.flush(now);
    }

    /// Reads from the sockets that have replies. Says whether there may be more.
    pub fn collect_datagrams(&mut self, now: Instant) -> bool {
        let mut batch =
            self.network.spare_batch.take().unwrap_or_else(|| RecvBatch::new(MAX_DATAGRAM));
        let (ready, mut has_more) = self.network.udp.ready_sockets();
        for socket in ready {
            has_more |= self.network.udp.receive(socket, &mut batch);
            for datagram in batch.iter() {
                let id = header::id(datagram.bytes);
                if let Some(attempt) = self.network.udp.note_reply(socket, id) {
                    self.on_reply(now, attempt, datagram.bytes, datagram.cut_off);
                }
            }
        }
        self.network.spare_batch = Some(batch);
        has_more
    }

    pub fn collect_events(&mut self, now: Instant) {
        while let Some((attempt, event)) = self.network.next_event() {
            match event {
                Ok(reply) => self.on_reply(now, attempt, &reply, false),
                Err(fault) => self.on_fault(now, attempt, fault),
            }
        }
    }
}
