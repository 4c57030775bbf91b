//! Sending datagrams of one length down the kernel's stack as one packet, which is cut up only as
//! it leaves (UDP segmentation offload).

use std::cmp::Reverse;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::batch::Queued;
use super::{SendBatch, platform};

/// More would save little, and put more at stake in one packet.
const MAX_SEGMENTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bundled {
    Datagrams(usize),
    /// The kernel would not take some bundle, whose datagrams have gone singly instead.
    Refused,
}

/// As from IPsec, a device without checksum offload, a small MTU, or this host's packet filter.
fn is_about_bundles(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE | libc::EPERM))
}

fn send_singly(socket: BorrowedFd<'_>, bundle: &[u8], segment: u16) -> io::Result<()> {
    let mut batch = SendBatch::default();
    for datagram in bundle.chunks(segment.into()) {
        batch.push(datagram, None);
    }
    batch.flush(socket)
}

impl SendBatch {
    /// As [`Self::flush`] on a connected socket, but in any order.
    pub fn flush_in_bundles(&mut self, socket: impl AsFd) -> (Bundled, io::Result<()>) {
        if !platform::can_segment(socket.as_fd()) {
            return (Bundled::Refused, self.flush(socket));
        }
        let mut bundled = Bundled::Datagrams(self.bundle());
        let send = |socket: BorrowedFd<'_>, bytes: &[u8], queued: &[Queued]| {
            let (sent, first) = (platform::send(socket, bytes, queued), &queued[0]);
            match first.segment {
                Some(len) if sent.as_ref().is_err_and(is_about_bundles) => {
                    bundled = Bundled::Refused;
                    send_singly(socket, &bytes[first.bytes.clone()], len).map(|()| 1)
                }
                _ => sent,
            }
        };
        let sent = self.flush_with(send, socket.as_fd());
        (bundled, sent)
    }

    fn bundle(&mut self) -> usize {
        self.queued.sort_unstable_by_key(|queued| Reverse(queued.bytes.len()));
        let (mut taken, mut made, mut bundled) = (0, 0, 0);
        while let Some(first) = self.queued.get(taken) {
            let (len, rest) = (first.bytes.len(), &self.queued[taken..]);
            let alike = rest.iter().take_while(|other| other.bytes.len() == len).count();
            let count = (alike + 1).min(rest.len()).min(MAX_SEGMENTS);
            let start = self.bytes.len();
            rest[..count].iter().for_each(|it| self.bytes.extend_from_within(it.bytes.clone()));
            let segment = u16::try_from(len).ok().filter(|_| count > 1);
            self.queued[made] = Queued { bytes: start..self.bytes.len(), to: None, segment };
            bundled += segment.map_or(0, |_| count);
            (taken, made) = (taken + count, made + 1);
        }
        self.queued.truncate(made);
        bundled
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    /// Checks that datagrams of these lengths arrive as they were sent.
    fn send(lengths: &[usize]) -> Bundled {
        let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        client.connect(server.local_addr().unwrap()).unwrap();
        let sent: Vec<_> = lengths.iter().zip(0..).map(|(&len, byte)| vec![byte; len]).collect();
        let mut batch = SendBatch::default();
        sent.iter().for_each(|datagram| _ = batch.push(datagram, None));

        let (bundled, outcome) = batch.flush_in_bundles(&client);
        outcome.unwrap();
        let mut buffer = [0; 1 << 16];
        let receive = |_| server.recv(&mut buffer).map(|len| buffer[..len].to_vec()).unwrap();
        let mut received: Vec<_> = sent.iter().map(receive).collect();
        received.sort();
        assert_eq!(received, sent);
        bundled
    }

    #[test]
    fn bundles_arrive_as_the_datagrams_that_they_were_made_of() {
        let lengths = [[30, 90, 30, 12, 31, 90, 1232].as_slice(), &[40; 40]].concat();
        assert_eq!(send(&lengths), Bundled::Datagrams(lengths.len()));
    }

    #[test]
    fn a_bundle_that_the_kernel_refuses_goes_singly() {
        assert_eq!(send(&[30_000, 30_000, 30_000, 20, 10, 10]), Bundled::Refused);
    }
}
