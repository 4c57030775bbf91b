//! The upper bound on speed: a UDP responder that only receives, works out the answer and sends.
//!
//! It is this program, started again, so that it is pinned and measured like any other server.

use std::net::{SocketAddr, UdpSocket};
use std::process::ExitCode;
use std::{env, fs, io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use crate::common::sys::{BATCH, RecvBatch, SendBatch};
use crate::common::table::progress;
use crate::common::{dns, loopback};

/// Followed by a file that holds a [`Responder`].
pub const FLAG: &str = "--bare-responder";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Responder {
    pub listen: SocketAddr,
    pub workers: usize,
    pub batched: bool,
}

impl Responder {
    pub fn from_arguments() -> Option<Self> {
        let mut arguments = env::args_os().skip(1);
        arguments.next().filter(|first| first == FLAG)?;
        serde_json::from_slice(&fs::read(arguments.next()?).ok()?).ok()
    }

    /// Returns only if every worker fails.
    pub fn run(self) -> ExitCode {
        thread::scope(|scope| {
            for _ in 0..self.workers {
                scope.spawn(|| {
                    let serve = if self.batched { in_batches } else { singly };
                    loopback::udp_server(self.listen).and_then(serve).map_err(progress)
                });
            }
        });
        ExitCode::FAILURE
    }
}

fn in_batches(socket: UdpSocket) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let (mut received, mut replies) = (RecvBatch::new(dns::MAX_MESSAGE), SendBatch::default());
    let mut reply = Vec::new();
    loop {
        let count = loopback::unless_blocked(received.receive(&socket))?;
        for query in received.iter() {
            if dns::answer(query.bytes, &mut reply).is_some() {
                replies.push(&reply, Some(query.reply_addr));
            }
        }
        replies.flush(&socket)?;
        if count < BATCH {
            // Unlike epoll, this costs nothing while the socket is busy. The only possible error is
            // an interruption, such as by a profiler.
            let _ = poll(&mut [PollFd::new(&socket, PollFlags::IN)], None);
        }
    }
}

fn singly(socket: UdpSocket) -> io::Result<()> {
    let (mut query, mut reply) = ([0; dns::MAX_MESSAGE], Vec::new());
    loop {
        let (len, client) = socket.recv_from(&mut query)?;
        if dns::answer(&query[..len], &mut reply).is_some() {
            socket.send_to(&reply, client)?;
        }
    }
}
