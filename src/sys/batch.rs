//! The buffers that datagrams are received into and sent from.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use super::{BATCH, linux};

/// How many slots are offered at first, after a batch that had fewer datagrams than that.
const FEW: usize = 4;

/// Where to send the reply to a datagram, and from which address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyAddr {
    /// As the socket gave it: IPv4 peers of a dual-stack socket are mapped into IPv6.
    pub peer: SocketAddr,
    /// The address that was asked, on a socket that reports destinations.
    pub local: Option<IpAddr>,
}

pub struct Datagram<'a> {
    pub bytes: &'a [u8],
    /// Whether it was larger than the batch's slots.
    pub cut_off: bool,
    pub reply_addr: ReplyAddr,
}

#[derive(Clone, Copy)]
pub(super) struct Received {
    pub len: usize,
    pub cut_off: bool,
    pub reply_addr: ReplyAddr,
}

/// Room for one batch of received datagrams.
pub struct RecvBatch {
    /// Zeroed lazily by the kernel, so only the pages that datagrams reach take memory.
    slots: Box<[u8]>,
    slot_size: usize,
    received: Vec<Received>,
}

impl RecvBatch {
    pub fn new(slot_size: usize) -> Self {
        Self {
            slots: vec![0; BATCH * slot_size].into(),
            slot_size,
            received: Vec::with_capacity(BATCH),
        }
    }

    /// Replaces the contents with what is waiting on a non-blocking socket, and says how many
    /// datagrams that was. Fewer than [`BATCH`] means that the socket has been emptied.
    pub fn receive(&mut self, socket: impl AsFd) -> io::Result<usize> {
        // Preparing every slot would cost a lone query more than answering it does.
        let expected = if self.received.len() < FEW { FEW } else { BATCH };
        let (first, rest) = self.slots.split_at_mut(expected * self.slot_size);
        self.received.clear();
        linux::receive(socket.as_fd(), first, self.slot_size, &mut self.received)?;
        if self.received.len() == expected && !rest.is_empty() {
            let _ = linux::receive(socket.as_fd(), rest, self.slot_size, &mut self.received);
        }
        Ok(self.received.len())
    }

    pub fn iter(&self) -> impl Iterator<Item = Datagram<'_>> {
        self.slots.chunks(self.slot_size).zip(&self.received).map(|(slot, received)| Datagram {
            bytes: &slot[..received.len],
            cut_off: received.cut_off,
            reply_addr: received.reply_addr,
        })
    }
}

pub struct Queued {
    pub bytes: Range<usize>,
    /// `None` on a connected socket.
    pub to: Option<ReplyAddr>,
    /// The length of the datagrams that the kernel is to cut the bytes into. The last may be shorter.
    pub segment: Option<u16>,
}

/// Datagrams waiting to leave through one socket.
#[derive(Default)]
pub struct SendBatch {
    pub bytes: Vec<u8>,
    pub queued: Vec<Queued>,
}

impl SendBatch {
    /// Queues a datagram, and returns its copy for last changes. `to` is `None` on a connected socket.
    #[inline]
    pub fn push(&mut self, datagram: &[u8], to: Option<ReplyAddr>) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(datagram);
        self.queued.push(Queued { bytes: start..self.bytes.len(), to, segment: None });
        &mut self.bytes[start..]
    }

    pub fn len(&self) -> usize {
        self.queued.len()
    }

    /// Sends and forgets everything. A datagram that the kernel refuses is dropped, as the network
    /// might drop it, and the last such error is returned.
    pub fn flush(&mut self, socket: impl AsFd) -> io::Result<()> {
        self.flush_with(linux::send, socket.as_fd())
    }

    pub fn flush_with(
        &mut self,
        mut send: impl FnMut(BorrowedFd<'_>, &[u8], &[Queued]) -> io::Result<usize>,
        socket: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let mut result = Ok(());
        let mut rest = &self.queued[..];
        while !rest.is_empty() {
            let done = match send(socket, &self.bytes, &rest[..rest.len().min(BATCH)]) {
                Ok(sent) => sent.max(1),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                Err(error) => {
                    result = Err(error);
                    1
                }
            };
            rest = &rest[done..];
        }
        self.bytes.clear();
        self.queued.clear();
        result
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    fn batches_move_both_ways() {
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let client = UdpSocket::bind("127.0.0.1:0").unwrap();
        client.connect(server.local_addr().unwrap()).unwrap();
        let mut batch = SendBatch::default();
        for datagram in [&b"one"[..], b"", b"longer than a slot"] {
            batch.push(datagram, None);
        }
        batch.flush(&client).unwrap();

        let mut received = RecvBatch::new(8);
        let mut seen = Vec::new();
        while seen.len() < 3 {
            let _ = received.receive(&server);
            for datagram in received.iter() {
                seen.push((datagram.bytes.to_vec(), datagram.cut_off));
                batch.push(b"back", Some(datagram.reply_addr));
            }
        }
        assert_eq!(seen, [(b"one".to_vec(), false), (vec![], false), (b"longer t".to_vec(), true)]);
        batch.flush(&server).unwrap();
        for _ in 0..3 {
            assert_eq!(client.recv(&mut [0; 8]).unwrap(), 4);
        }
    }
}
