//! Serving a UDP socket: one system call in and one out for each batch of queries.

use std::cell::RefCell;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use smallvec::SmallVec;

use super::state::{ReplyPath, Worker, catch_panic};
use crate::chain::{Client, Listener};
use crate::corefile::Scheme;
use crate::dns::wire::{Protocol, Query, Refusal};
use crate::server::heap;
use crate::support::log;
use crate::sys::{self, BATCH, Datagram, RecvBatch, SendBatch};

/// A longer query is cut off, and so gets FORMERR. The extra cache line keeps the slots from all
/// falling in the same set of the processor's cache.
const MAX_QUERY: usize = 4096 + 64;
/// A socket that is being closed is read until it is empty, but not for ever.
const LAST_BATCHES: usize = 256;

/// Reading the clock for each query would be a tenth of what a hit costs outside the kernel.
const QUERIES_PER_CLOCK: usize = 8;
/// A socket whose batches are smaller than this is no longer busy.
const BUSY: usize = BATCH / 4;
/// A smaller batch gains nothing from warming the CPU cache.
const MIN_BATCH_TO_WARM: usize = 4;
const WATCH_RETRY: Duration = Duration::from_millis(1);

thread_local! {
    /// All of a worker's sockets share one pair of buffers.
    static BUFFERS: RefCell<(RecvBatch, SendBatch)> = RefCell::new((RecvBatch::new(MAX_QUERY), SendBatch::default()));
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
        let mut has_complained = false;
        loop {
            if let Err(error) = self.serve_until_busy().await {
                if !std::mem::replace(&mut has_complained, true) {
                    let label = &self.listener.load().label;
                    log::error!("cannot wait for queries on {label}, and so polls: {error}");
                }
                tokio::time::sleep(WATCH_RETRY).await;
            }
            // epoll costs the kernel work for every datagram, so a busy socket is polled instead.
            // Yielding lets replies from upstreams, and timers, run in between.
            loop {
                tokio::task::yield_now().await;
                if self.serve_batch() < BUSY {
                    break;
                }
            }
        }
    }

    async fn serve_until_busy(&self) -> io::Result<()> {
        let watched = sys::watch_readable(self.socket.clone())?;
        loop {
            let mut ready = watched.readable().await?;
            if self.serve_batch() == BATCH {
                return Ok(());
            }
            ready.clear_ready();
        }
    }

    /// Answers what has arrived, and takes no more.
    pub fn close(&self) {
        // Pending queries keep the socket open for their replies. Once connected, it no longer gets
        // a share of the port's queries, which nobody would read.
        let _ = self.socket.local_addr().and_then(|own| self.socket.connect(own));
        for _ in 0..LAST_BATCHES {
            if self.serve_batch() < BATCH {
                break;
            }
        }
    }

    /// Says how many queries there were. Fewer than [`BATCH`] means that no more are waiting.
    ///
    /// Panics are caught query by query. Otherwise one would lose the rest of the batch, and leave
    /// replies in the send batch for another socket to send.
    fn serve_batch(&self) -> usize {
        BUFFERS.with_borrow_mut(|(received_batch, send_batch)| {
            // A call that does not block is never interrupted.
            let Ok(count) = received_batch.receive(&self.socket) else { return 0 };
            heap::note_activity();
            let listener = self.listener.load();
            self.worker.with(|state, received| {
                let mut queries = SmallVec::<[_; BATCH]>::new();
                queries.extend(received_batch.iter().map(|datagram| {
                    catch_panic(|| Query::parse(datagram.bytes)).unwrap_or(Err(Refusal::Ignore))
                }));
                if count >= MIN_BATCH_TO_WARM {
                    catch_panic(|| listener.warm_cpu_cache(queries.iter().flatten()));
                }
                let mut clock = None;
                for (index, (datagram, query)) in
                    received_batch.iter().zip(&mut queries).enumerate()
                {
                    if index % QUERIES_PER_CLOCK == 0 {
                        clock = Some(Instant::now());
                    }
                    let Datagram { bytes, reply_addr: back, .. } = datagram;
                    let local = back.local.map_or(listener.address.ip(), |ip| ip.to_canonical());
                    let client = Client {
                        peer: SocketAddr::new(back.peer.ip().to_canonical(), back.peer.port()),
                        local: SocketAddr::new(local, listener.address.port()),
                        protocol: Protocol::Udp,
                        scheme: Scheme::Dns,
                        received,
                        clock,
                    };
                    let later = || ReplyPath::Datagram(self.socket.clone(), back);
                    catch_panic(|| {
                        if let Some(reply) = state.answer(&listener, bytes, query, &client, later) {
                            send_batch.push(reply, Some(back));
                        }
                    });
                }
                let _ = send_batch.flush(&self.socket);
            });
            count
        })
    }
}
