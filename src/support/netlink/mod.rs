//! Asking the kernel over netlink, and hearing of changes from it.
//!
//! The kernel handles a request while it is being sent, so no call here waits for a reply. One may
//! still take some milliseconds, which is too long for a worker.

pub mod route;

use std::io;
use std::os::fd::OwnedFd;

use netlink_packet_core::{
    DefaultMessage, DefaultNla, DoneBuffer, Emitable, ErrorBuffer, NLA_F_NESTED, NLM_F_DUMP,
    NLM_F_DUMP_INTR, NLM_F_REQUEST, NetlinkBuffer, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    Nla, NlasIterator,
};
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};
use tokio::io::unix::AsyncFd;

use crate::sys;

/// The kernel puts no more than this in one datagram.
const MAX_DATAGRAM: usize = 32 << 10;
/// How often a list is asked for again because it changed while it was being read.
const MAX_DUMPS: usize = 5;

/// An attribute, or why it cannot be encoded. The error comes out when its request is sent.
pub struct Attribute(io::Result<DefaultNla>);

impl Attribute {
    pub fn new(kind: u16, value: impl AsRef<[u8]>) -> Self {
        Self(Ok(DefaultNla::new(kind, value.as_ref().to_vec())))
    }

    pub fn text(kind: u16, value: &str) -> Self {
        Self::new(kind, [value.as_bytes(), &[0]].concat())
    }

    pub fn nested(kind: u16, children: Vec<Self>) -> Self {
        Self(encode(&[], children).map(|value| DefaultNla::new(kind | NLA_F_NESTED, value)))
    }
}

fn encode(header: &[u8], attributes: Vec<Attribute>) -> io::Result<Vec<u8>> {
    let mut bytes = header.to_vec();
    for Attribute(attribute) in attributes {
        Nla::emit(&attribute?, &mut bytes).map_err(io::Error::other)?;
    }
    Ok(bytes)
}

/// The values of the attributes of one kind. Malformed input has none.
pub fn values(attributes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let all = NlasIterator::new(attributes).into_iter().flatten();
    all.filter(move |it| it.kind_bare() == kind).map(|it| it.value())
}

pub fn value(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    values(attributes, kind).next()
}

pub struct Request {
    kind: u16,
    flags: u16,
    payload: io::Result<Vec<u8>>,
}

impl Request {
    /// `header` is the fixed part that precedes the attributes, such as an `ifinfomsg`.
    pub fn new(kind: u16, flags: u16, header: &[u8], attributes: Vec<Attribute>) -> Self {
        Self { kind, flags, payload: encode(header, attributes) }
    }

    fn write(self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let payload = NetlinkPayload::InnerMessage(DefaultMessage::new(self.kind, self.payload?));
        let message =
            NetlinkMessage::new(NetlinkHeader::new(NLM_F_REQUEST | self.flags, 0, 0), payload);
        Emitable::emit(&message, bytes).map_err(io::Error::other)
    }
}

pub struct Socket(OwnedFd);

impl Socket {
    /// `None` is the protocol for links, addresses and routes.
    pub fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        Self::in_groups(protocol, 0)
    }

    fn in_groups(protocol: Option<Protocol>, groups: u32) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, groups))?;
        Ok(Self(socket))
    }

    /// Sends the requests in one datagram, and returns the first error that the kernel reports.
    pub fn execute(&self, requests: Vec<Request>) -> io::Result<()> {
        let mut bytes = Vec::new();
        requests.into_iter().try_for_each(|request| request.write(&mut bytes))?;
        self.exchange(&bytes).map(drop)
    }

    /// Asks for a list, and returns the payload of each of its messages.
    pub fn dump(&self, mut request: Request) -> io::Result<Vec<Vec<u8>>> {
        let mut bytes = Vec::new();
        request.flags |= NLM_F_DUMP;
        request.write(&mut bytes)?;
        let mut replies = self.exchange(&bytes)?;
        for _ in 1..MAX_DUMPS {
            if replies.is_interrupted {
                replies = self.exchange(&bytes)?;
            }
        }
        Ok(replies.payloads)
    }

    /// Reads every reply even after an error, so that none is taken for the next request's.
    fn exchange(&self, bytes: &[u8]) -> io::Result<Replies> {
        rustix::net::sendto(&self.0, bytes, SendFlags::empty(), &SocketAddrNetlink::new(0, 0))?;
        let (mut replies, mut outcome) = (Replies::default(), Ok(()));
        let mut buffer = vec![0; MAX_DATAGRAM];
        loop {
            match rustix::net::recv(&self.0, &mut buffer[..], RecvFlags::empty()) {
                Ok((length, _)) => outcome = outcome.and(replies.add(&buffer[..length])),
                Err(Errno::AGAIN) => return outcome.map(|()| replies),
                Err(Errno::NOBUFS) => outcome = outcome.and(Err(Errno::NOBUFS.into())),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

#[derive(Default)]
struct Replies {
    payloads: Vec<Vec<u8>>,
    is_interrupted: bool,
}

impl Replies {
    fn add(&mut self, mut datagram: &[u8]) -> io::Result<()> {
        while !datagram.is_empty() {
            let message = NetlinkBuffer::new(datagram).map_err(io::Error::other)?;
            self.is_interrupted |= message.flags() & NLM_F_DUMP_INTR != 0;
            let code = match i32::from(message.message_type()) {
                libc::NLMSG_ERROR => {
                    ErrorBuffer::new(message.payload(), message.flags()).map(|it| it.code())
                }
                libc::NLMSG_DONE => {
                    DoneBuffer::new(message.payload()).map(|it| it.code().unwrap_or(0))
                }
                _ => {
                    self.payloads.push(message.payload().to_vec());
                    Ok(0)
                }
            };
            if let code @ ..0 = code.map_err(io::Error::other)? {
                return Err(io::Error::from_raw_os_error(code.saturating_neg()));
            }
            let length = (message.length() as usize).next_multiple_of(4);
            datagram = datagram.get(length..).unwrap_or_default();
        }
        Ok(())
    }
}

/// Hears that links, addresses or routes have changed, but not how: list them again.
pub struct Changes(AsyncFd<OwnedFd>);

impl Changes {
    /// `groups` are `libc::RTMGRP_*` bits. Call it inside a runtime, and before the first listing.
    pub fn subscribe(groups: libc::c_int) -> io::Result<Self> {
        let Socket(socket) = Socket::in_groups(None, groups.cast_unsigned())?;
        sys::watch_readable(socket).map(Self)
    }

    /// Any change to links, addresses or routes.
    pub fn of_routing() -> io::Result<Self> {
        // Group 32. A route that changes or goes with its nexthop object may not be announced.
        const NEXTHOPS: libc::c_int = 1 << 31;
        Self::subscribe(
            libc::RTMGRP_LINK
                | libc::RTMGRP_IPV4_IFADDR
                | libc::RTMGRP_IPV4_ROUTE
                | libc::RTMGRP_IPV6_IFADDR
                | libc::RTMGRP_IPV6_ROUTE
                | NEXTHOPS,
        )
    }

    /// Waits for one or more changes. It can be cancelled without losing one.
    pub async fn next(&self) -> io::Result<()> {
        let mut ready = self.0.readable().await?;
        // An overflow is reported as an error, and means a change like any other.
        while let Ok(_) | Err(Errno::NOBUFS) =
            rustix::net::recv(self.0.get_ref(), &mut [0_u8; 1][..], RecvFlags::empty())
        {}
        ready.clear_ready();
        Ok(())
    }
}
