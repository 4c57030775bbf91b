//! Persistent TCP connections, each of which writes a few queries and waits for all their replies.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use socket2::SockRef;

use super::{LoadStats, Pause, TIMEOUT, WINDOW};
use crate::common::dns::{self, Query};
use crate::common::server::Server;
use crate::common::{interrupt, loopback};

const PIPELINE: usize = 4;
const CONNECTIONS: usize = WINDOW / PIPELINE;

/// Sends queries for `length`, or until they run out, and waits for the last replies.
pub fn drive(
    server: &Server,
    mut queries: impl Iterator<Item = Query>,
    length: Duration,
) -> Result<LoadStats> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(CONNECTIONS));
    let open = |client| Connection::open(client, server.address(), &poll);
    let mut connections = (0..CONNECTIONS).map(open).collect::<io::Result<Vec<_>>>()?;
    let mut scratch = vec![0; 4096];
    let mut stats = LoadStats::default();
    let start = Instant::now();
    for connection in &mut connections {
        connection.ask(&mut queries);
    }
    let mut busy = connections.iter().filter(|it| !it.waiting.is_empty()).count();
    while busy > 0 && start.elapsed() < length + TIMEOUT {
        interrupt::check()?;
        poll.poll(&mut events, Some(Duration::ZERO))?;
        if events.is_empty() {
            Pause::Spin.take();
        }
        for event in &events {
            let client = event.token().0;
            let connection = &mut connections[client];
            if connection.waiting.is_empty() {
                continue;
            }
            connection.read(&mut scratch, &mut stats)?;
            stats.elapsed = start.elapsed();
            if event.is_read_closed() {
                connection.reopen(Connection::open(client, server.address(), &poll)?)?;
            }
            if connection.waiting.is_empty() && stats.elapsed < length {
                connection.ask(&mut queries);
            }
            busy -= usize::from(connection.waiting.is_empty());
        }
    }
    stats.unanswered += connections.iter().map(|it| it.waiting.len() as u64).sum::<u64>();
    Ok(stats)
}

struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    output: Vec<u8>,
    waiting: Vec<Query>,
    asked: Instant,
    last_id: u16,
    has_replied: bool,
}

impl Connection {
    fn open(client: usize, server: SocketAddr, poll: &Poll) -> io::Result<Self> {
        let stream = loopback::tcp_client(client, server)?;
        stream.set_nonblocking(true)?;
        let mut stream = TcpStream::from_std(stream);
        poll.registry().register(&mut stream, Token(client), Interest::READABLE)?;
        Ok(Self {
            stream,
            input: Vec::new(),
            output: Vec::new(),
            waiting: Vec::new(),
            asked: Instant::now(),
            last_id: 0,
            has_replied: false,
        })
    }

    /// Resends the unanswered queries of a closed connection. CoreDNS 1.8 closes one after 128
    /// queries.
    fn reopen(&mut self, new: Self) -> Result<()> {
        ensure!(self.has_replied, "a connection was closed without a reply");
        (self.stream, self.input, self.has_replied) = (new.stream, new.input, false);
        self.write();
        Ok(())
    }

    fn ask(&mut self, queries: &mut impl Iterator<Item = Query>) {
        for query in queries.take(PIPELINE) {
            self.last_id = self.last_id.wrapping_add(1);
            self.waiting.push(query.with_id(self.last_id));
        }
        self.asked = Instant::now();
        self.write();
    }

    fn write(&mut self) {
        self.output.clear();
        self.waiting.iter().for_each(|query| dns::frame(query.bytes(), &mut self.output));
        // A few queries always fit the socket buffer, and a broken connection raises an event.
        let _ = self.stream.write_all(&self.output);
    }

    fn read(&mut self, scratch: &mut [u8], stats: &mut LoadStats) -> Result<()> {
        let _ = loopback::read_available(&mut self.stream, scratch, &mut self.input);
        let latency = self.asked.elapsed();
        let mut handle_reply = |reply: &[u8]| {
            let asked = self.waiting.iter().position(|it| dns::id(it.bytes()) == dns::id(reply));
            let asked = asked.context("a reply came that nobody waits for")?;
            self.has_replied = true;
            stats.check_reply(&self.waiting.swap_remove(asked), reply, latency)
        };
        let mut outcome = Ok(());
        dns::unframe(&mut self.input, |reply| {
            if outcome.is_ok() {
                outcome = handle_reply(reply);
            }
        });
        if !self.waiting.is_empty() {
            // Unbound uses Nagle's algorithm, and would hold the rest until our delayed ACK.
            let _ = SockRef::from(&self.stream).set_tcp_quickack(true);
        }
        outcome
    }
}
