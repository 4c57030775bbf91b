//! One system call per datagram, for systems without `recvmmsg`.

use std::io::{self, IoSliceMut};
use std::os::fd::BorrowedFd;

use rustix::net::{RecvAncillaryBuffer, RecvFlags, ReturnFlags, SendFlags};

use super::batch::{Queued, Received, ReplyAddr};

/// The kernel picks a reply's source address, so hosts with several should `bind` each.
#[cfg(not(target_os = "linux"))]
pub fn report_destinations(
    _socket: &socket2::Socket,
    _address: std::net::IpAddr,
) -> io::Result<()> {
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub fn can_segment(_socket: BorrowedFd<'_>) -> bool {
    false
}

pub(super) fn receive(
    socket: BorrowedFd<'_>,
    slots: &mut [u8],
    slot_size: usize,
    received: &mut Vec<Received>,
) -> io::Result<()> {
    for slot in slots.chunks_mut(slot_size) {
        let mut no_control = RecvAncillaryBuffer::default();
        match rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(slot)],
            &mut no_control,
            RecvFlags::empty(),
        ) {
            Ok(message) => {
                let peer = message.address.and_then(|address| address.try_into().ok());
                received.push(Received {
                    len: message.bytes.min(slot_size),
                    cut_off: message.flags.contains(ReturnFlags::TRUNC),
                    reply_addr: peer
                        .map_or(ReplyAddr::NOWHERE, |peer| ReplyAddr { peer, local: None }),
                });
            }
            Err(error) if received.is_empty() => return Err(error.into()),
            Err(_) => break,
        }
    }
    Ok(())
}

pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], queued: &[Queued]) -> io::Result<usize> {
    let Some(first) = queued.first() else { return Ok(0) };
    let datagram = &bytes[first.bytes.clone()];
    match first.to {
        Some(to) => rustix::net::sendto(socket, datagram, SendFlags::empty(), &to.peer)?,
        None => rustix::net::send(socket, datagram, SendFlags::empty())?,
    };
    Ok(1)
}
