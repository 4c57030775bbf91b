//! Queries over UDP: a fresh connected socket for each batch, and a random ID for each query.
//!
//! When idle that is a new source port for every query (RFC 5452). Under load a few dozen share one,
//! for a few milliseconds, and leave in one system call.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use hashbrown::HashTable;
use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};
use rand::RngExt;
use rand::rngs::StdRng;
use slab::Slab;
use smallvec::SmallVec;
use socket2::{Domain, Socket, Type};

use super::gso::{Gso, SocketCounts};
use super::{AttemptId, Dispatch, Events, Lane, SentIdAndPort, fault};
use crate::dns::wire::header;
use crate::sys::{self, BATCH, RecvBatch, SendBatch};
use crate::upstream::Id;
use crate::upstream::metrics::SocketKind;
use crate::upstream::server::Upstream;

/// A socket takes no new query once it has carried this many, or is this old, or has none pending.
/// The replies to that many fit in the default receive buffer.
const MAX_USES: usize = BATCH;
const MAX_AGE: Duration = Duration::from_millis(20);
/// [`Udp::max_sockets`] is a share of the worker's descriptors, within these bounds.
const MIN_SOCKETS: usize = 8;
const MAX_SOCKETS: usize = 256;
const SHARE_OF_DESCRIPTORS: usize = 4;
/// An upstream's newest socket is kept for when no descriptor can be had, unless such spares would
/// take more than this share of the sockets.
const SHARE_OF_SPARES: usize = 8;
/// Beyond the limit on sockets, one is still opened when the newest has this many queries pending. The
/// more IDs are in use on a port, the easier a reply is to forge.
const MAX_PENDING_IF_OPENABLE: usize = 1024;
/// Half of the IDs, so that a free one is soon found.
const MAX_PENDING: usize = 1 << 15;
const READY_BATCH: usize = 32;

pub struct Udp {
    /// An epoll of our own costs two system calls for each socket. tokio's would add a task and a third.
    poll: Poll,
    ready: mio::Events,
    /// Sockets that gave a full batch. They will not be reported again for what is left in them.
    unfinished: Vec<usize>,
    sockets: Slab<UdpSocketState>,
    /// With this many open, an upstream's newest socket takes every query.
    max_sockets: usize,
    newest: AHashMap<Id, usize>,
    unsent: Vec<Unsent>,
    gso: Gso,
    spare_batches: Vec<SendBatch>,
    /// Reused, because freeing so large a block makes glibc consolidate its heap, which is slow.
    spare_tables: Vec<HashTable<(u16, AttemptId)>>,
    /// Closed at the next flush, so that a key stays good while its replies are being read.
    maybe_idle: Vec<usize>,
    ids: StdRng,
    events: Rc<Events>,
}

struct UdpSocketState {
    socket: Socket,
    upstream: (Id, Weak<Upstream>),
    opened: Instant,
    counts: SocketCounts,
    is_watched: bool,
    pending: HashTable<(u16, AttemptId)>,
}

/// The datagrams that are queued for one socket.
struct Unsent {
    socket: usize,
    batch: SendBatch,
    has_only_first_tries: bool,
}

pub struct UdpHandle {
    socket: usize,
    id: u16,
}

/// IDs are random already. hashbrown uses the highest bits as well as the lowest.
fn hash(id: u16) -> u64 {
    u64::from(id) << 48 | u64::from(id)
}

impl Udp {
    pub(super) fn new(events: Rc<Events>, descriptors: usize) -> io::Result<Self> {
        Ok(Self {
            poll: Poll::new()?,
            ready: mio::Events::with_capacity(READY_BATCH),
            unfinished: Vec::new(),
            sockets: Slab::new(),
            max_sockets: (descriptors / SHARE_OF_DESCRIPTORS).clamp(MIN_SOCKETS, MAX_SOCKETS),
            newest: AHashMap::new(),
            unsent: Vec::new(),
            gso: Gso::default(),
            spare_batches: Vec::new(),
            spare_tables: Vec::new(),
            maybe_idle: Vec::new(),
            ids: rand::make_rng(),
            events,
        })
    }

    /// A descriptor that is readable when any socket is.
    pub fn readiness(&self) -> io::Result<OwnedFd> {
        self.poll.registry().as_fd().try_clone_to_owned()
    }

    pub fn send(&mut self, now: Instant, dispatch: &Dispatch<'_>) -> io::Result<UdpHandle> {
        let &Dispatch { attempt, upstream, query, lane, .. } = dispatch;
        let socket = self.socket_for(now, upstream)?;
        let port = &mut self.sockets[socket];
        upstream.metrics.sent(SocketKind::Udp, port.counts.sent > 0);
        port.counts.sent += 1;
        let id = loop {
            let id = self.ids.random();
            if port.pending.find(hash(id), |(taken, _)| *taken == id).is_none() {
                break id;
            }
        };
        port.pending.insert_unique(hash(id), (id, attempt), |&(id, _)| hash(id));

        let known = self.unsent.iter().rposition(|unsent| unsent.socket == socket);
        let position = known.unwrap_or_else(|| {
            let batch = self.spare_batches.pop().unwrap_or_default();
            self.unsent.push(Unsent { socket, batch, has_only_first_tries: true });
            self.unsent.len() - 1
        });
        let unsent = &mut self.unsent[position];
        unsent.has_only_first_tries &= lane == Lane::Shared;
        header::set_id(unsent.batch.push(query, None), id);
        Ok(UdpHandle { socket, id })
    }

    fn socket_for(&mut self, now: Instant, upstream: &Arc<Upstream>) -> io::Result<usize> {
        let newest = self.newest.get(&upstream.id).copied();
        if let Some(key) = newest {
            let port = &self.sockets[key];
            let is_fresh = port.counts.sent < MAX_USES
                && !port.pending.is_empty()
                && now < port.opened + MAX_AGE;
            let is_at_limit = self.sockets.len() >= self.max_sockets;
            if is_fresh || is_at_limit && port.pending.len() < MAX_PENDING_IF_OPENABLE {
                return Ok(key);
            }
        }
        match (self.open(now, upstream), newest) {
            (Ok(key), _) => {
                self.maybe_idle.extend(self.newest.insert(upstream.id, key));
                Ok(key)
            }
            (Err(error), Some(key))
                if sys::is_out_of_descriptors(&error)
                    && self.sockets[key].pending.len() < MAX_PENDING =>
            {
                Ok(key)
            }
            (Err(error), _) => Err(error),
        }
    }

    fn open(&mut self, now: Instant, upstream: &Arc<Upstream>) -> io::Result<usize> {
        let address = upstream.endpoint.socket_address()?;
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        if let Some(source) = upstream.link.source {
            socket.bind(&std::net::SocketAddr::new(source, 0).into())?;
        }
        // The kernel picks a random port, and from now on drops what any other address sends.
        socket.connect(&address.into())?;
        let upstream = (upstream.id, Arc::downgrade(upstream));
        let pending = self.spare_tables.pop().unwrap_or_else(|| HashTable::with_capacity(MAX_USES));
        let port = UdpSocketState {
            socket,
            upstream,
            opened: now,
            counts: SocketCounts::default(),
            is_watched: false,
            pending,
        };
        Ok(self.sockets.insert(port))
    }

    pub fn forget(&mut self, UdpHandle { socket, id }: UdpHandle) {
        let pending = &mut self.sockets[socket].pending;
        if let Ok(entry) = pending.find_entry(hash(id), |(taken, _)| *taken == id) {
            entry.remove();
        }
        if pending.is_empty() {
            self.maybe_idle.push(socket);
        }
    }

    pub fn sent_id_and_port(&self, handle: &UdpHandle) -> Option<SentIdAndPort> {
        let port = self.sockets[handle.socket].socket.local_addr().ok()?.as_socket()?.port();
        Some(SentIdAndPort { id: handle.id, port })
    }

    pub fn flush(&mut self, now: Instant) {
        let mut unsent = std::mem::take(&mut self.unsent);
        for Unsent { socket: key, mut batch, has_only_first_tries } in unsent.drain(..) {
            let sent = if has_only_first_tries && self.gso.suits(now, batch.len()) {
                let port = &mut self.sockets[key];
                let (segmented, sent) = self.gso.flush(now, &mut batch, &port.socket);
                port.counts.segmented += segmented;
                sent
            } else {
                batch.flush(&self.sockets[key].socket)
            };
            if let Err(error) = self.watch(key).and(sent) {
                self.fail(key, &error);
            }
            self.spare_batches.push(batch);
        }
        self.unsent = unsent;
        while let Some(key) = self.maybe_idle.pop() {
            self.close_if_idle(now, key);
        }
    }

    /// Adds a socket to epoll. This follows its first batch, as each datagram sent would wake epoll.
    fn watch(&mut self, key: usize) -> io::Result<()> {
        let port = &mut self.sockets[key];
        if !port.is_watched {
            let source = &mut SourceFd(&port.socket.as_raw_fd());
            self.poll.registry().register(source, Token(key), Interest::READABLE)?;
            port.is_watched = true;
        }
        Ok(())
    }

    fn close_if_idle(&mut self, now: Instant, key: usize) {
        let Some(port) = self.sockets.get_mut(key).filter(|port| port.pending.is_empty()) else {
            return;
        };
        self.gso.review(now, port.counts);
        port.counts.segmented = 0;
        let (id, upstream) = &port.upstream;
        if self.newest.get(id) == Some(&key) {
            if self.newest.len() <= self.max_sockets / SHARE_OF_SPARES
                && upstream.strong_count() > 0
            {
                return;
            }
            self.newest.remove(id);
        }
        let UdpSocketState { pending, counts, .. } = self.sockets.remove(key);
        if counts.sent <= MAX_USES {
            self.spare_tables.push(pending);
        }
    }

    pub fn drop_unused(&mut self) {
        self.maybe_idle.extend(self.newest.values());
    }

    /// An ICMP error says nothing of which query drew it, but all of a socket's go to one server.
    fn fail(&self, key: usize, error: &io::Error) {
        // A full buffer is a lost packet, and says nothing of the upstream.
        if error.kind() == io::ErrorKind::WouldBlock || error.raw_os_error() == Some(libc::ENOBUFS)
        {
            return;
        }
        let fault = fault(error);
        for &(_, attempt) in &self.sockets[key].pending {
            self.events.push(attempt, Err(fault.clone()));
        }
    }

    /// The sockets to read from, and whether more may be ready.
    pub fn ready_sockets(&mut self) -> (SmallVec<[usize; READY_BATCH]>, bool) {
        let interrupted = self.poll.poll(&mut self.ready, Some(Duration::ZERO)).is_err();
        let mut keys: SmallVec<_> = self.ready.iter().map(|event| event.token().0).collect();
        let has_more = interrupted || keys.len() == READY_BATCH;
        keys.extend(self.unfinished.drain(..));
        keys.sort_unstable();
        keys.dedup();
        keys.retain(|key| self.sockets.contains(*key));
        (keys, has_more)
    }

    /// Fills `received` from a socket, and says whether that may hold more.
    pub fn receive(&mut self, key: usize, received: &mut RecvBatch) -> bool {
        let has_more = match received.receive(&self.sockets[key].socket) {
            Ok(count) => count == BATCH,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            Err(error) => {
                self.fail(key, &error);
                // The error was reported ahead of any replies that wait behind it.
                error.kind() == io::ErrorKind::ConnectionRefused
            }
        };
        if has_more {
            self.unfinished.push(key);
        }
        has_more
    }

    /// Returns the attempt of the query that has this ID, if it is still wanted.
    pub fn note_reply(&mut self, key: usize, id: u16) -> Option<AttemptId> {
        let port = &mut self.sockets[key];
        port.counts.answered += 1;
        port.pending.find(hash(id), |(taken, _)| *taken == id).map(|found| found.1)
    }
}
