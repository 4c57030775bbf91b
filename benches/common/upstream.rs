//! The mock upstream: UDP and TCP on one event loop, answering as [`dns::answer`] does.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream, UdpSocket};
use mio::{Events, Interest, Poll, Token};
use parking_lot::{FairMutex, FairMutexGuard};

use super::loopback::{self, read_available, unless_blocked};
use super::rough::{Conditions, PacketCounts};
use super::sys::{BATCH, RecvBatch, SendBatch};
use super::{dns, large};

#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    Answer,
    Silent,
    /// Asks this server, under a new ID, and relays its reply: a loop, if it is the one that asked.
    ForwardBack(SocketAddr),
    /// Answers late, or loses the packet.
    Rough(Conditions),
    /// Gives [`large`] replies. With `hold`, they wait for [`Upstream::release_large_replies`].
    Large {
        hold: bool,
    },
}

/// Serves on a thread of its own until dropped, which closes its ports.
pub struct Upstream {
    pub address: SocketAddr,
    event_loop: Arc<FairMutex<EventLoop>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Upstream {
    pub fn start() -> anyhow::Result<Self> {
        Ok(Self::start_at(loopback::listen_address()?)?)
    }

    pub fn start_at(address: SocketAddr) -> io::Result<Self> {
        let event_loop = Arc::new(FairMutex::new(EventLoop::bind(address)?));
        let stop = Arc::new(AtomicBool::new(false));
        let thread = thread::spawn({
            let (event_loop, stop) = (event_loop.clone(), stop.clone());
            move || {
                while !stop.load(Ordering::Relaxed) {
                    event_loop.lock().poll_once(Duration::from_millis(10));
                }
            }
        });
        Ok(Self { address, event_loop, stop, thread: Some(thread) })
    }

    pub fn set_behaviour(&self, behaviour: Behaviour) {
        self.lock_event_loop().mock.behaviour = behaviour;
    }

    pub fn queries(&self) -> u64 {
        self.lock_event_loop().queries()
    }

    /// Sends the large replies that were held back, and holds back no more.
    pub fn release_large_replies(&self) {
        let mut event_loop = self.lock_event_loop();
        event_loop.mock.behaviour = Behaviour::Large { hold: false };
        for (source, query) in std::mem::take(&mut event_loop.mock.held) {
            if let Some(reply) = event_loop.mock.answer_large(&query).map(<[u8]>::to_vec) {
                event_loop.send(source, &reply);
            }
        }
    }

    pub fn large_replies(&self) -> u64 {
        self.lock_event_loop().mock.large_replies
    }

    /// Blocks the upstream's thread, so that the caller can poll the event loop itself.
    pub fn lock_event_loop(&self) -> FairMutexGuard<'_, EventLoop> {
        self.event_loop.lock()
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

const UDP: Token = Token(0);
const LISTENER: Token = Token(1);
const RELAY: Token = Token(2);

pub struct EventLoop {
    poll: Poll,
    events: Events,
    received: RecvBatch,
    replies: SendBatch,
    scratch: Box<[u8]>,
    udp: UdpSocket,
    listener: TcpListener,
    connections: HashMap<Token, Connection>,
    last_token: Token,
    mock: Mock,
}

struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    output: Vec<u8>,
}

struct Mock {
    behaviour: Behaviour,
    queries: u64,
    reply: Vec<u8>,
    relay: UdpSocket,
    /// The source and original ID of each query that was forwarded back, by its new ID.
    forwarded_back: HashMap<u16, (QuerySource, u16)>,
    packet_counts: PacketCounts,
    /// Replies by when they are due. The query's number keeps the keys distinct.
    delayed: BTreeMap<(Instant, u64), (QuerySource, Vec<u8>)>,
    /// Queries whose large replies are held.
    held: Vec<(QuerySource, Vec<u8>)>,
    large_replies: u64,
}

#[derive(Clone, Copy)]
enum QuerySource {
    Udp(SocketAddr),
    Tcp(Token),
}

impl EventLoop {
    fn bind(address: SocketAddr) -> io::Result<Self> {
        let poll = Poll::new()?;
        let udp = loopback::udp_server(address)?;
        udp.set_nonblocking(true)?;
        let mut udp = UdpSocket::from_std(udp);
        let mut listener = TcpListener::bind(address)?;
        socket2::SockRef::from(&listener).listen(4096)?;
        let mut relay = UdpSocket::bind((address.ip(), 0).into())?;
        poll.registry().register(&mut udp, UDP, Interest::READABLE)?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        poll.registry().register(&mut relay, RELAY, Interest::READABLE)?;
        Ok(Self {
            poll,
            events: Events::with_capacity(1024),
            received: RecvBatch::new(dns::MAX_MESSAGE),
            replies: SendBatch::default(),
            scratch: vec![0; 1 << 16].into(),
            udp,
            listener,
            connections: HashMap::new(),
            last_token: RELAY,
            mock: Mock::new(relay),
        })
    }

    pub fn queries(&self) -> u64 {
        self.mock.queries
    }

    /// Serves whatever is ready within `timeout`.
    pub fn poll_once(&mut self, timeout: Duration) {
        let timeout = self.send_due_replies().map_or(timeout, |next| next.min(timeout));
        let mut events = std::mem::replace(&mut self.events, Events::with_capacity(0));
        // The only possible error is an interruption, after which the next call tries again.
        let _ = self.poll.poll(&mut events, Some(timeout));
        for event in &events {
            match event.token() {
                UDP => self.serve_datagrams(),
                LISTENER => self.accept(),
                RELAY => self.relay_replies(),
                token => {
                    if self.serve_connection(token).is_err() || event.is_read_closed() {
                        self.connections.remove(&token);
                    }
                }
            }
        }
        self.events = events;
    }

    /// Returns the time until the next is due.
    fn send_due_replies(&mut self) -> Option<Duration> {
        loop {
            let next = self.mock.delayed.first_entry()?;
            if let Some(left) = next.key().0.checked_duration_since(Instant::now()) {
                return Some(left);
            }
            let (source, reply) = next.remove();
            self.send(source, &reply);
        }
    }

    fn serve_datagrams(&mut self) {
        while let Ok(count) = self.received.receive(&self.udp) {
            for query in self.received.iter() {
                if let Some(reply) =
                    self.mock.handle(query.bytes, QuerySource::Udp(query.reply_addr.peer))
                {
                    self.replies.push(reply, Some(query.reply_addr));
                }
            }
            // A reply that cannot be sent shows as an unanswered query.
            let _ = self.replies.flush(&self.udp);
            if count < BATCH {
                break;
            }
        }
    }

    fn accept(&mut self) {
        while let Ok((mut stream, _)) = self.listener.accept() {
            self.last_token.0 += 1;
            let interest = Interest::READABLE | Interest::WRITABLE;
            let registered = self.poll.registry().register(&mut stream, self.last_token, interest);
            if registered.and(stream.set_nodelay(true)).is_ok() {
                let connection = Connection { stream, input: Vec::new(), output: Vec::new() };
                self.connections.insert(self.last_token, connection);
            }
        }
    }

    fn serve_connection(&mut self, token: Token) -> io::Result<()> {
        let Connection { stream, input, output } =
            self.connections.get_mut(&token).ok_or(ErrorKind::NotConnected)?;
        read_available(stream, &mut self.scratch, input)?;
        dns::unframe(input, |query| {
            if let Some(reply) = self.mock.handle(query, QuerySource::Tcp(token)) {
                dns::frame(reply, output);
            }
        });
        if !output.is_empty() {
            output.drain(..unless_blocked(stream.write(output))?);
        }
        Ok(())
    }

    fn relay_replies(&mut self) {
        while let Ok(len) = self.mock.relay.recv(&mut self.scratch) {
            let mut reply = self.scratch[..len].to_vec();
            let waiting = dns::id(&reply).and_then(|id| self.mock.forwarded_back.remove(&id));
            let Some((source, id)) = waiting else { continue };
            reply[..2].copy_from_slice(&id.to_be_bytes());
            self.send(source, &reply);
        }
    }

    fn send(&mut self, source: QuerySource, reply: &[u8]) {
        match source {
            QuerySource::Udp(address) => drop(self.udp.send_to(reply, address)),
            QuerySource::Tcp(token) => {
                if let Some(connection) = self.connections.get_mut(&token) {
                    dns::frame(reply, &mut connection.output);
                    // An error raises an event, which then closes the connection.
                    let _ = self.serve_connection(token);
                }
            }
        }
    }
}

impl Mock {
    fn new(relay: UdpSocket) -> Self {
        Self {
            behaviour: Behaviour::Answer,
            queries: 0,
            reply: Vec::new(),
            relay,
            forwarded_back: HashMap::new(),
            packet_counts: PacketCounts::default(),
            delayed: BTreeMap::new(),
            held: Vec::new(),
            large_replies: 0,
        }
    }

    fn answer_large(&mut self, query: &[u8]) -> Option<&[u8]> {
        large::answer(query, &mut self.reply)?;
        self.large_replies += 1;
        Some(&self.reply)
    }

    /// Returns the reply, if there is one to send now.
    fn handle(&mut self, query: &[u8], source: QuerySource) -> Option<&[u8]> {
        self.queries += 1;
        match self.behaviour {
            Behaviour::Large { hold } if large::has_large_reply(query) => match source {
                QuerySource::Udp(_) => {
                    large::truncated(query, &mut self.reply).map(|()| &self.reply[..])
                }
                QuerySource::Tcp(_) if hold => {
                    self.held.push((source, query.to_vec()));
                    None
                }
                QuerySource::Tcp(_) => self.answer_large(query),
            },
            Behaviour::Answer | Behaviour::Large { .. } => {
                dns::answer(query, &mut self.reply).map(|()| &self.reply[..])
            }
            Behaviour::Silent => None,
            Behaviour::ForwardBack(server) => {
                let new_id = self.queries as u16;
                self.forwarded_back.insert(new_id, (source, dns::id(query)?));
                let _ = self.relay.send_to(&[&new_id.to_be_bytes(), &query[2..]].concat(), server);
                None
            }
            Behaviour::Rough(conditions) => {
                let (is_tcp, mut reply) = (matches!(source, QuerySource::Tcp(_)), Vec::new());
                let delay =
                    conditions.answer(query, is_tcp, &mut self.packet_counts, &mut reply)?;
                self.delayed.insert((Instant::now() + delay, self.queries), (source, reply));
                None
            }
        }
    }
}
