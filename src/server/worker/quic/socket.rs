//! A QUIC listener's socket, as quinn sees it.
//!
//! It sends through the listener's socket, but what it reads from can change. That lets an old
//! daemon finish its connections while its successor reads the same port.

use std::fmt;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, SocketAddrV6, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};
use slab::Slab;
use tokio::io::unix::AsyncFd;

use crate::server::listen::sockets::connected_udp;
use crate::sys::{self, RecvBatch, ReplyAddr, SendBatch};

/// The largest packet that quinn says it takes.
const MAX_PACKET: usize = 1472;

pub struct Socket {
    shared: Arc<UdpSocket>,
    address: SocketAddr,
    input: Mutex<Input>,
    output: Mutex<SendBatch>,
}

struct Input {
    sockets: Slab<AsyncFd<Arc<UdpSocket>>>,
    batch: RecvBatch,
    /// How much of the batch quinn has taken.
    taken: usize,
    task: Option<Waker>,
}

/// A socket is read until this is dropped.
pub struct Reading(Arc<Socket>, usize);

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.input.lock().sockets.remove(self.1);
    }
}

impl Socket {
    pub fn new(shared: Arc<UdpSocket>) -> io::Result<Arc<Self>> {
        let input =
            Input { sockets: Slab::new(), batch: RecvBatch::new(MAX_PACKET), taken: 0, task: None };
        let address = shared.local_addr()?;
        Ok(Arc::new(Self { shared, address, input: input.into(), output: Mutex::default() }))
    }

    /// The address that a packet was sent to, given what the socket reported of it.
    pub fn local(&self, reported: Option<IpAddr>) -> SocketAddr {
        reported.map_or(self.address, |ip| SocketAddr::new(ip, self.address.port()))
    }

    pub fn read_from(self: &Arc<Self>, socket: Arc<UdpSocket>) -> io::Result<Reading> {
        let mut input = self.input.lock();
        let key = input.sockets.insert(sys::watch_readable(socket)?);
        input.task.iter().for_each(Waker::wake_by_ref);
        Ok(Reading(self.clone(), key))
    }

    /// Reads what `peer` sends to `local`, which then no longer reaches the listener's socket.
    pub fn read_only_from(
        self: &Arc<Self>,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> io::Result<Reading> {
        let local = match (local.ip(), peer) {
            (IpAddr::V4(ip), SocketAddr::V6(_)) => (ip.to_ipv6_mapped(), local.port()).into(),
            (IpAddr::V6(ip), SocketAddr::V6(peer)) => {
                SocketAddrV6::new(ip, local.port(), 0, peer.scope_id()).into()
            }
            (_, SocketAddr::V4(_)) => local,
        };
        let socket = socket2::Socket::from(connected_udp(local, peer)?);
        // quinn drops a packet whose destination differs from that of the connection's first.
        if self.address.ip().is_unspecified() {
            sys::report_destinations(&socket, self.address.ip())?;
        }
        self.read_from(Arc::new(socket.into()))
    }
}

impl Input {
    fn poll_batch(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        for (_, socket) in &self.sockets {
            while let Poll::Ready(mut ready) = socket.poll_read_ready(context)? {
                self.taken = 0;
                match self.batch.receive(socket.get_ref()) {
                    Ok(1..) => return Poll::Ready(Ok(())),
                    // An error tells of an earlier packet that we sent, and others may wait behind it.
                    Err(error) if error.kind() != io::ErrorKind::WouldBlock => {}
                    Ok(0) | Err(_) => ready.clear_ready(),
                }
            }
        }
        self.task = Some(context.waker().clone());
        Poll::Pending
    }
}

impl AsyncUdpSocket for Socket {
    fn poll_recv(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let input = &mut *self.input.lock();
        if input.batch.iter().nth(input.taken).is_none() {
            std::task::ready!(input.poll_batch(context))?;
        }
        let mut count = 0;
        for ((datagram, buffer), meta) in
            input.batch.iter().skip(input.taken).zip(buffers).zip(metas)
        {
            let length = datagram.bytes.len().min(buffer.len());
            buffer[..length].copy_from_slice(&datagram.bytes[..length]);
            (meta.len, meta.stride, meta.ecn) = (length, length, None);
            (meta.addr, meta.dst_ip) = (datagram.reply_addr.peer, datagram.reply_addr.local);
            count += 1;
        }
        input.taken += count;
        Poll::Ready(Ok(count))
    }

    /// A packet that the kernel refuses is lost, and QUIC sends it again.
    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let mut output = self.output.lock();
        let to = ReplyAddr { peer: transmit.destination, local: transmit.src_ip };
        output.push(transmit.contents, Some(to));
        let _ = output.flush(&self.shared);
        Ok(())
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address)
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
