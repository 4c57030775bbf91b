//! UDP segmentation offload: datagrams of one length go down the kernel's stack as one packet,
//! which is cut up only as it leaves.
//!
//! Some drivers and packet filters drop such packets silently. So only first tries are segmented,
//! whose loss a retry makes good, and segmentation is paused when its packets seem to be lost.

use std::cmp::Reverse;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use crate::support::log;
use crate::sys::{self, Queued, SendBatch};

/// Only a heavy load gives such batches. Any other leaves datagram by datagram, as a capture shows.
const MIN_BATCH: usize = 16;
/// More would save little, and lose more with one packet.
const MAX_SEGMENTS: usize = 16;
const PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Gso {
    paused_until: Option<Instant>,
}

/// What became of one socket's queries.
#[derive(Clone, Copy, Default)]
pub struct SocketCounts {
    pub sent: usize,
    pub segmented: usize,
    pub answered: usize,
}

impl Gso {
    pub fn suits(&self, now: Instant, batch: usize) -> bool {
        batch >= MIN_BATCH && self.paused_until.is_none_or(|at| at <= now)
    }

    /// Sends a batch on a connected socket, in any order. Returns how many datagrams were segmented.
    pub fn flush(
        &mut self,
        now: Instant,
        batch: &mut SendBatch,
        socket: impl AsFd,
    ) -> (usize, io::Result<()>) {
        if !sys::can_segment(socket.as_fd()) {
            self.pause(now);
            return (0, batch.flush(socket));
        }
        let mut segmented = join_equal_lengths(batch);
        let send = |socket: BorrowedFd<'_>, bytes: &[u8], queued: &[Queued]| {
            let (sent, first) = (sys::send(socket, bytes, queued), &queued[0]);
            match first.segment {
                Some(len) if sent.as_ref().is_err_and(is_refusal_to_segment) => {
                    self.pause(now);
                    segmented = 0;
                    send_singly(socket, &bytes[first.bytes.clone()], len).map(|()| 1)
                }
                _ => sent,
            }
        };
        let sent = batch.flush_with(send, socket.as_fd());
        (segmented, sent)
    }

    /// Looks for lost segments on a socket that no query waits on any more.
    pub fn review(&mut self, now: Instant, counts: SocketCounts) {
        let SocketCounts { sent, segmented, answered } = counts;
        if segmented > 0 && sent.saturating_sub(answered) >= segmented / 2 {
            self.pause(now);
        }
    }

    fn pause(&mut self, now: Instant) {
        if self.paused_until.replace(now + PAUSE).is_none_or(|at| at <= now) {
            log::debug!(
                "plugin/forward: UDP segmentation does not work, so queries leave singly for {PAUSE:?}"
            );
        }
    }
}

/// As from IPsec, a device without checksum offload, a small MTU, or this host's packet filter.
fn is_refusal_to_segment(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE | libc::EPERM))
}

fn send_singly(socket: BorrowedFd<'_>, packet: &[u8], segment: u16) -> io::Result<()> {
    let mut batch = SendBatch::default();
    for datagram in packet.chunks(segment.into()) {
        batch.push(datagram, None);
    }
    batch.flush(socket)
}

/// Returns how many datagrams have become segments.
fn join_equal_lengths(batch: &mut SendBatch) -> usize {
    batch.queued.sort_unstable_by_key(|queued| Reverse(queued.bytes.len()));
    let (mut taken, mut made, mut segmented) = (0, 0, 0);
    while let Some(first) = batch.queued.get(taken) {
        let (len, rest) = (first.bytes.len(), &batch.queued[taken..]);
        let alike = rest.iter().take_while(|other| other.bytes.len() == len).count();
        let count = (alike + 1).min(rest.len()).min(MAX_SEGMENTS);
        let start = batch.bytes.len();
        rest[..count].iter().for_each(|it| batch.bytes.extend_from_within(it.bytes.clone()));
        let segment = u16::try_from(len).ok().filter(|_| count > 1);
        batch.queued[made] = Queued { bytes: start..batch.bytes.len(), to: None, segment };
        segmented += segment.map_or(0, |_| count);
        (taken, made) = (taken + count, made + 1);
    }
    batch.queued.truncate(made);
    segmented
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    fn lost_segments_pause_it_but_ordinary_loss_does_not() {
        let (now, mut gso) = (Instant::now(), Gso::default());
        gso.review(now, SocketCounts { sent: 64, segmented: 60, answered: 58 });
        gso.review(now, SocketCounts { sent: 8, segmented: 0, answered: 0 });
        assert_eq!([15, 16].map(|batch| gso.suits(now, batch)), [false, true]);

        gso.review(now, SocketCounts { sent: 64, segmented: 60, answered: 4 });
        assert_eq!([now, now + PAUSE].map(|at| gso.suits(at, 64)), [false, true]);
    }

    /// Checks that datagrams of these lengths arrive as they were sent. Returns how many were segmented.
    fn send(lengths: &[usize]) -> usize {
        let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        client.connect(server.local_addr().unwrap()).unwrap();
        let sent: Vec<_> = lengths.iter().zip(0..).map(|(&len, byte)| vec![byte; len]).collect();
        let mut batch = SendBatch::default();
        sent.iter().for_each(|datagram| _ = batch.push(datagram, None));

        let (segmented, outcome) = Gso::default().flush(Instant::now(), &mut batch, &client);
        outcome.unwrap();
        let mut buffer = [0; 1 << 16];
        let receive = |_| server.recv(&mut buffer).map(|len| buffer[..len].to_vec()).unwrap();
        let mut received: Vec<_> = sent.iter().map(receive).collect();
        received.sort();
        assert_eq!(received, sent);
        segmented
    }

    #[test]
    fn segments_arrive_as_the_datagrams_that_they_were_made_of() {
        let lengths = [[30, 90, 30, 12, 31, 90, 1232].as_slice(), &[40; 40]].concat();
        assert_eq!(send(&lengths), lengths.len());
    }

    #[test]
    fn a_packet_that_the_kernel_refuses_goes_singly() {
        assert_eq!(send(&[30_000, 30_000, 30_000, 20, 10, 10]), 0);
    }
}
