//! Serving a UDP socket: one system call in and one out for each batch of queries.

use std::cell::RefCell;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::desk::{WayBack, Worker};
use crate::log;
use crate::plugins::{Client, Listener};
use crate::sys::{self, BATCH, Datagram, Inbox, Outbox};
use crate::wire::Protocol;

/// A longer query is cut off, and so gets FORMERR. The extra cache line keeps the slots from all
/// falling in the same set of the processor's cache.
const MAX_QUERY: usize = 4096 + 64;
/// A socket that is being closed is read until it is empty, but not for ever.
const LAST_BATCHES: usize = 256;

const WORTH_ANTICIPATING: usize = 4;

thread_local! {
    /// All of a worker's sockets take turns with one pair.
    static BUFFERS: RefCell<(Inbox, Outbox)> = RefCell::new((Inbox::new(MAX_QUERY), Outbox::default()));
}

#[derive(Clone)]
pub struct Socket {
    worker: Worker,
    listener: Arc<ArcSwap<Listener>>,
    socket: Arc<UdpSocket>,
}

impl Socket {
    pub fn new(worker: Worker, listener: Arc<ArcSwap<Listener>>, socket: Arc<UdpSocket>) -> Self {
        Self { worker, listener, socket }
    }

    pub async fn serve(self) {
        let registered = match sys::watch_readable(self.socket.clone()) {
            Ok(registered) => registered,
            Err(error) => {
                return log::error!("cannot serve {}: {error}", self.listener.load().label);
            }
        };
        while let Ok(mut ready) = registered.readable().await {
            if self.serve_batch() {
                // Replies from upstreams, and timers, get their turn however busy the socket is.
                tokio::task::yield_now().await;
            } else {
                ready.clear_ready();
            }
        }
    }

    /// Answers what has arrived, and takes no more.
    pub fn close(&self) {
        // Pending queries keep the socket open for their replies. Once connected, it no longer gets
        // a share of the port's queries, which nobody would read.
        if cfg!(target_os = "linux") {
            let _ = self.socket.local_addr().and_then(|own| self.socket.connect(own));
        }
        (0..LAST_BATCHES).find(|_| !self.serve_batch());
    }

    /// Says whether more may be waiting.
    fn serve_batch(&self) -> bool {
        BUFFERS.with_borrow_mut(|(inbox, outbox)| {
            let count = match inbox.receive(&self.socket) {
                Ok(count) => count,
                Err(error) => return error.kind() == std::io::ErrorKind::Interrupted,
            };
            let listener = self.listener.load();
            self.worker.with(|desk, received| {
                if count >= WORTH_ANTICIPATING {
                    listener.anticipate(inbox.iter().map(|datagram| datagram.bytes));
                }
                for Datagram { bytes, way_back: back, .. } in inbox.iter() {
                    let local = back.local.map_or(listener.address.ip(), |ip| ip.to_canonical());
                    let client = Client {
                        peer: SocketAddr::new(back.peer.ip().to_canonical(), back.peer.port()),
                        local: SocketAddr::new(local, listener.address.port()),
                        protocol: Protocol::Udp,
                        received,
                    };
                    let later = || WayBack::Datagram(self.socket.clone(), back);
                    if let Some(reply) = desk.answer(&listener, bytes, &client, later) {
                        outbox.push(reply, Some(back));
                    }
                }
                let _ = outbox.flush(&self.socket);
            });
            count == BATCH
        })
    }
}
