//! Process-wide limits on TCP and TLS connections to upstreams, and on their unsent bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The divisor of the descriptor limit. Client connections get a third, and UDP sockets a quarter.
const SHARE_OF_DESCRIPTORS: usize = 4;
/// A server that answers one query at a time needs a connection for each slow name.
const MAX_CONNECTIONS: usize = 512;
/// The limit on queries that are buffered because the servers have not read them yet.
const MAX_UNSENT_BYTES: usize = 4 << 20;

pub struct Allowance {
    max_connections: usize,
    connections: AtomicUsize,
    unsent_bytes: AtomicUsize,
}

/// One connection's share of the limits, released on drop.
pub struct Lease {
    allowance: Arc<Allowance>,
    unsent_bytes: usize,
}

impl Allowance {
    /// `descriptors` is the limit of the process.
    pub fn new(descriptors: usize) -> Arc<Self> {
        let max_connections = (descriptors / SHARE_OF_DESCRIPTORS).min(MAX_CONNECTIONS);
        Arc::new(Self { max_connections, connections: 0.into(), unsent_bytes: 0.into() })
    }

    pub(super) fn has_room_for_connection(&self) -> bool {
        self.connections.load(Relaxed) < self.max_connections
    }

    pub(super) fn has_room_for_bytes(&self) -> bool {
        self.unsent_bytes.load(Relaxed) < MAX_UNSENT_BYTES
    }

    pub(super) fn lease(self: &Arc<Self>) -> Lease {
        self.connections.fetch_add(1, Relaxed);
        Lease { allowance: self.clone(), unsent_bytes: 0 }
    }
}

impl Lease {
    pub fn set_unsent_bytes(&mut self, count: usize) {
        let before = std::mem::replace(&mut self.unsent_bytes, count);
        if count != before {
            self.allowance.unsent_bytes.fetch_add(count.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.set_unsent_bytes(0);
        self.allowance.connections.fetch_sub(1, Relaxed);
    }
}
