//! A fixed number of UDP queries in flight, from many addresses, as cheaply as the kernel allows.
//!
//! On loopback the sender pays for a datagram's delivery too, so a client that sent datagrams one
//! by one would be no faster than the server. Instead a burst goes down the stack as one packet
//! and is split at the server's socket (UDP GSO), where it cannot be told from single datagrams.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quinn::udp::{Transmit, UdpSocketState};
use socket2::{Domain, Socket, Type};

use super::{FILL_TIMEOUT, LoadStats, Pause, TIMEOUT, WINDOW};
use crate::common::dns::{self, Query};
use crate::common::interrupt;
use crate::common::loopback::{SOCKET_BUFFER, client_ip, unless_blocked};
use crate::common::server::Server;
use crate::common::sys::{self, BATCH, Datagram, RecvBatch};
use crate::common::upstream::Upstream;

const BURST: usize = 8;
const CLIENTS: usize = 250;

/// Sends queries for `length`, or until they run out, and waits for the last replies.
///
/// This thread also polls the upstream, so that no two threads compete for the load's core.
pub fn drive(
    server: &Server,
    upstream: &Upstream,
    queries: impl Iterator<Item = Query>,
    length: Duration,
    pause: Pause,
    sorting: Sorting,
) -> Result<LoadStats> {
    let mut upstream = upstream.lock_event_loop();
    let by_length = vec![Vec::new(); Query::MAX_LEN + 1];
    let mut bursts = Bursts { queries, sorting, by_length, waiting: 0 };
    let mut clients = Clients::new(server.address())?;
    let mut received = RecvBatch::new(dns::MAX_MESSAGE);
    let start = Instant::now();
    let mut now = start;
    loop {
        interrupt::check()?;
        while now - start < length
            && clients.free.len() >= BURST
            && let Some(burst) = bursts.next()
        {
            clients.send(burst)?;
        }
        if clients.free.len() == WINDOW {
            return Ok(clients.stats);
        }
        upstream.poll_once(Duration::ZERO);
        let count = unless_blocked(received.receive(&clients.socket))?;
        now = Instant::now();
        for reply in received.iter() {
            clients.handle_reply(&reply, now)?;
            clients.stats.elapsed = now - start;
        }
        clients.expire_overdue(now);
        if count < BATCH / 4 {
            pause.take();
        }
    }
}

/// Fills a cache, and fails unless nearly all of it was answered.
pub fn ask_all(
    server: &Server,
    upstream: &Upstream,
    queries: impl Iterator<Item = Query>,
) -> Result<()> {
    let stats = drive(server, upstream, queries, FILL_TIMEOUT, Pause::Sleep, Sorting::UntilFull);
    let LoadStats { right, unanswered, elapsed, .. } =
        stats.map_err(|error| server.annotate_error(error))?;
    let is_done = unanswered <= right / 100 && elapsed < FILL_TIMEOUT;
    ensure!(is_done, "{} answered {right} in {elapsed:.0?}, and not {unanswered}", server.name);
    Ok(())
}

/// How far queries are reordered, since the datagrams of a burst must all be as long.
#[derive(Clone, Copy, PartialEq)]
pub enum Sorting {
    /// Until a burst is full, which is cheapest.
    UntilFull,
    /// Within one batch, so that a server sees lengths as mixed as they come. A server that sends
    /// equally long queries upstream with UDP segmentation would otherwise gain unfairly.
    WithinBatch,
}

struct Bursts<Queries> {
    queries: Queries,
    sorting: Sorting,
    by_length: Vec<Vec<Query>>,
    waiting: usize,
}

impl<Queries: Iterator<Item = Query>> Bursts<Queries> {
    fn next(&mut self) -> Option<std::vec::Drain<'_, Query>> {
        let room = match self.sorting {
            Sorting::UntilFull => usize::MAX,
            Sorting::WithinBatch if self.waiting == 0 => BATCH,
            Sorting::WithinBatch => 0,
        };
        let mut full = None;
        for query in self.queries.by_ref().take(room) {
            let length = query.bytes().len();
            self.by_length[length].push(query);
            self.waiting += 1;
            if self.sorting == Sorting::UntilFull && self.by_length[length].len() == BURST {
                full = Some(length);
                break;
            }
        }
        let length = full.or_else(|| self.by_length.iter().position(|rest| !rest.is_empty()))?;
        let count = self.by_length[length].len().min(BURST);
        self.waiting -= count;
        Some(self.by_length[length].drain(..count))
    }
}

/// Every client at once: one socket sends from, and receives for, all their addresses.
struct Clients {
    socket: Socket,
    segmenter: UdpSocketState,
    server: SocketAddr,
    /// An ID's low byte is its slot here. The high byte tells it from the slot's earlier queries.
    slots: Vec<Option<InFlight>>,
    free: Vec<u8>,
    bursts_sent: usize,
    packet: Vec<u8>,
    last_sweep: Instant,
    has_timed_out: bool,
    stats: LoadStats,
}

struct InFlight {
    query: Query,
    client: IpAddr,
    sent: Instant,
}

impl Clients {
    fn new(server: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        socket.set_recv_buffer_size(SOCKET_BUFFER)?;
        socket.bind_device(Some(b"lo"))?;
        sys::report_destinations(&socket, Ipv4Addr::UNSPECIFIED.into())?;
        socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into())?;
        // `UdpSocketState::new` sets unwanted options on its socket, so it gets a throwaway one.
        let segmenter = UdpSocketState::new((&UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?).into())?;
        Ok(Self {
            socket,
            segmenter,
            server,
            slots: (0..WINDOW).map(|_| None).collect(),
            free: (0..WINDOW as u8).collect(),
            bursts_sent: 0,
            packet: Vec::new(),
            last_sweep: Instant::now(),
            has_timed_out: false,
            stats: LoadStats::default(),
        })
    }

    fn send(&mut self, burst: impl Iterator<Item = Query>) -> io::Result<()> {
        self.bursts_sent += 1;
        let (client, sent) = (client_ip(self.bursts_sent % CLIENTS).into(), Instant::now());
        let mut segment_size = None;
        self.packet.clear();
        for query in burst {
            let slot = self.free.pop().expect("the caller leaves room for a burst");
            let query = query.with_id(u16::from_be_bytes([self.bursts_sent as u8, slot]));
            segment_size = Some(query.bytes().len());
            self.packet.extend_from_slice(query.bytes());
            self.slots[usize::from(slot)] = Some(InFlight { query, client, sent });
        }
        let transmit = Transmit {
            destination: self.server,
            ecn: None,
            contents: &self.packet,
            segment_size,
            src_ip: Some(client),
        };
        self.segmenter.try_send((&self.socket).into(), &transmit)
    }

    fn handle_reply(&mut self, reply: &Datagram<'_>, now: Instant) -> Result<()> {
        let id = dns::id(reply.bytes);
        let slot = id.unwrap_or_default() as u8;
        let is_for = |asked: &mut InFlight| {
            dns::id(asked.query.bytes()) == id
                && reply.reply_addr.local == Some(asked.client)
                && reply.reply_addr.peer == self.server
        };
        let Some(asked) = self.slots.get_mut(usize::from(slot)).and_then(|it| it.take_if(is_for))
        else {
            ensure!(self.has_timed_out, "a reply came that nobody waits for: {:02x?}", reply.bytes);
            return Ok(());
        };
        self.free.push(slot);
        self.stats.check_reply(&asked.query, reply.bytes, now - asked.sent)
    }

    fn expire_overdue(&mut self, now: Instant) {
        if now - self.last_sweep < TIMEOUT / 10 {
            return;
        }
        self.last_sweep = now;
        for (slot, asked) in (0..).zip(&mut self.slots) {
            if asked.take_if(|asked| now - asked.sent > TIMEOUT).is_some() {
                self.free.push(slot);
                self.stats.unanswered += 1;
                self.has_timed_out = true;
            }
        }
    }
}
