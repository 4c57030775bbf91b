//! Clients that behave badly. Nothing is expected of their replies.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::Result;

use crate::common::dns::{self, Query};
use crate::common::flood::Flood;
use crate::common::names::{Name, mix};
use crate::common::{interrupt, loopback};
use crate::fixture::{Fixture, SILENT_ZONE};
use crate::report::Count;

/// The client number of the source address, which no well-behaved client uses.
const SOURCE: usize = 6000;
const STEP: Duration = Duration::from_millis(100);
/// With a new one each step, a connection is kept for longer than the server's timeouts.
const CONNECTIONS: usize = 150;

pub fn flood(fixture: &Fixture, per_second: u32) -> Result<Vec<Count>> {
    let mut flood = Flood::new(fixture.server.address(), SILENT_ZONE, per_second.into())?;
    flood.send_while(|| fixture.is_running());
    Ok(vec![Count::of("Queries for a silent upstream", flood.sent)])
}

/// Holds idle, slow and never-reading connections open, and sends damaged datagrams.
pub fn misbehave(fixture: &Fixture) -> Result<Vec<Count>> {
    let socket = loopback::udp_client(SOURCE, fixture.server.address())?;
    let mut connections = VecDeque::new();
    let (mut opened, mut datagrams) = (0, 0);
    for step in (0..).take_while(|_| fixture.is_running()) {
        if let Ok(connection) = Connection::open(fixture, step) {
            connections.push_back(connection);
            opened += 1;
        }
        if connections.len() > CONNECTIONS {
            connections.pop_front();
        }
        connections.iter_mut().for_each(Connection::write_more);
        for _ in 0..20 {
            datagrams += u64::from(socket.send(&damaged_query(datagrams)).is_ok());
        }
        interrupt::sleep(STEP)?;
    }
    Ok(vec![
        Count::of("Idle, slow and never-reading connections", opened),
        Count::of("Damaged datagrams", datagrams),
    ])
}

/// Writes its requests over and over, so many bytes a step, and never reads.
struct Connection {
    stream: TcpStream,
    requests: Vec<u8>,
    written: usize,
    bytes_per_step: usize,
}

impl Connection {
    fn open(fixture: &Fixture, number: usize) -> io::Result<Self> {
        let (address, request) = if number.is_multiple_of(2) {
            let mut framed = Vec::new();
            dns::frame(Query::a(&Name::numbered(0)).bytes(), &mut framed);
            (fixture.server.address(), framed)
        } else {
            (fixture.http.health, b"GET /health HTTP/1.1\r\nHost: unloop\r\n\r\n".to_vec())
        };
        let stream = loopback::tcp_client(SOURCE, address)?;
        stream.set_nonblocking(true)?;
        socket2::SockRef::from(&stream).set_recv_buffer_size(1)?;
        let bytes_per_step = [0, 1, 0, 1, 1024][number % 5];
        Ok(Self { stream, requests: request.repeat(32), written: 0, bytes_per_step })
    }

    fn write_more(&mut self) {
        let rest = &self.requests[self.written % self.requests.len()..];
        // The server may hang up, or stop reading, whenever it likes.
        self.written +=
            self.stream.write(&rest[..self.bytes_per_step.min(rest.len())]).unwrap_or(0);
    }
}

/// A query with one byte changed, and perhaps its end cut off.
fn damaged_query(seed: u64) -> Vec<u8> {
    let [index, value, cut, ..] = mix(seed).to_le_bytes();
    let mut bytes = Query::a(&Name::new("damaged.test")).with_edns().bytes().to_vec();
    let len = bytes.len();
    bytes[usize::from(index) % len] = value;
    bytes.truncate(usize::from(cut) % (2 * len));
    bytes
}
