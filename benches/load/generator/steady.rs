//! UDP queries on a fixed schedule, each sent once, without waiting for earlier replies.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::common::dns::{self, Query};
use crate::common::{interrupt, loopback};

/// How often the receiver looks at the clock while no replies come.
const READ_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Schedule {
    pub start: Instant,
    pub interval: Duration,
    /// A later reply counts as none.
    pub timeout: Duration,
}

pub struct Reply {
    pub bytes: Vec<u8>,
    pub latency: Duration,
}

#[derive(Clone)]
struct Arrival {
    bytes: Vec<u8>,
    time: Instant,
}

/// Returns each query's reply, once the last query's timeout has passed. A query's ID must be its
/// index.
pub fn ask_each(
    server: SocketAddr,
    queries: &[Query],
    schedule: &Schedule,
) -> Result<Vec<Option<Reply>>> {
    let socket = loopback::udp_client(1, server)?;
    socket.set_read_timeout(Some(READ_TIMEOUT))?;
    let (sent, received) = thread::scope(|scope| {
        let sender = scope.spawn(|| send(&socket, queries, schedule));
        let received = receive(&socket, queries.len(), schedule);
        (sender.join().expect("the sender does not panic"), received)
    });
    let in_time = |(sent, received): (Instant, Option<Arrival>)| {
        let Arrival { bytes, time } = received?;
        let latency = time - sent;
        (latency <= schedule.timeout).then_some(Reply { bytes, latency })
    };
    Ok(sent?.into_iter().zip(received?).map(in_time).collect())
}

/// Returns when each query left.
fn send(socket: &UdpSocket, queries: &[Query], schedule: &Schedule) -> Result<Vec<Instant>> {
    let mut sent = Vec::with_capacity(queries.len());
    for (index, query) in (0..).zip(queries) {
        interrupt::sleep_until(schedule.start + schedule.interval * index)?;
        sent.push(Instant::now());
        socket.send(query.bytes())?;
    }
    Ok(sent)
}

/// Returns each query's reply, and when it arrived.
fn receive(socket: &UdpSocket, count: usize, schedule: &Schedule) -> Result<Vec<Option<Arrival>>> {
    let end = schedule.start + schedule.interval * u32::try_from(count)? + schedule.timeout;
    let mut replies = vec![None; count];
    let mut buffer = [0; dns::MAX_MESSAGE];
    while Instant::now() < end {
        interrupt::check()?;
        let reply = match socket.recv(&mut buffer) {
            Ok(len) => &buffer[..len],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let slot = dns::id(reply).and_then(|id| replies.get_mut(usize::from(id)));
        let slot = slot.with_context(|| format!("a reply came to no query: {reply:02x?}"))?;
        ensure!(slot.is_none(), "a query got a second reply: {reply:02x?}");
        *slot = Some(Arrival { bytes: reply.to_vec(), time: Instant::now() });
    }
    Ok(replies)
}
