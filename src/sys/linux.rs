//! `recvmmsg` and `sendmmsg`, with a source address of its own for each datagram.

use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::OnceLock;

use super::BATCH;
use super::batch::{Queued, Received, ReplyAddr};

/// What a message header points at, apart from the datagram.
#[repr(C)]
struct Envelope {
    address: Address,
    data: libc::iovec,
    control: Control,
}

#[repr(C)]
union Address {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

/// One control message. Linux aligns the data as it does the header, so this is its real layout.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    info: PacketInfo,
}

#[repr(C)]
union PacketInfo {
    v4: libc::in_pktinfo,
    v6: libc::in6_pktinfo,
    segment: u16,
}

/// Asks for the destination of each datagram, which a wildcard socket needs to reply from it.
pub fn report_destinations(socket: &socket2::Socket, address: IpAddr) -> io::Result<()> {
    let option = match address {
        IpAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_PKTINFO),
        IpAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO),
    };
    set_option(socket.as_fd(), option, 1)
}

/// Before Linux 4.18, a packet of segments would leave whole, with no error.
pub fn can_segment(socket: BorrowedFd<'_>) -> bool {
    static CAN: OnceLock<bool> = OnceLock::new();
    *CAN.get_or_init(|| set_option(socket, (libc::SOL_UDP, libc::UDP_SEGMENT), 0).is_ok())
}

fn set_option(
    socket: BorrowedFd<'_>,
    (level, option): (libc::c_int, libc::c_int),
    value: libc::c_int,
) -> io::Result<()> {
    let (pointer, len) = ((&raw const value).cast(), size_of_val(&value) as _);
    // SAFETY: the pointer and the length describe `value`, which outlives the call.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, pointer, len) }).map(drop)
}

pub(super) fn receive(
    socket: BorrowedFd<'_>,
    slots: &mut [u8],
    slot_size: usize,
    received: &mut Vec<Received>,
) -> io::Result<()> {
    let mut envelopes = [const { MaybeUninit::<Envelope>::uninit() }; BATCH];
    let mut headers = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; BATCH];
    let mut offered = 0;
    for ((slot, envelope), header) in
        slots.chunks_mut(slot_size).zip(&mut envelopes).zip(&mut headers)
    {
        let envelope = envelope.write(Envelope::around(slot.as_mut_ptr(), slot.len()));
        header.write(envelope.header(size_of::<Address>(), size_of::<Control>()));
        offered += 1;
    }
    // SAFETY: the first `offered` headers are set. They point at envelopes and slots that are
    // borrowed mutably, and stay where they are, until the call returns.
    let count = checked(unsafe {
        libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), offered, 0, ptr::null_mut())
    })?;
    for (envelope, header) in envelopes.iter().zip(&headers).take(count) {
        // SAFETY: the kernel fills at most `offered` entries, all of which were set above.
        let (envelope, header) = unsafe { (envelope.assume_init_ref(), header.assume_init_ref()) };
        received.push(Received {
            len: (header.msg_len as usize).min(slot_size),
            cut_off: header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0,
            reply_addr: envelope.reply_addr(),
        });
    }
    Ok(())
}

pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], queued: &[Queued]) -> io::Result<usize> {
    let mut envelopes = [const { MaybeUninit::<Envelope>::uninit() }; BATCH];
    let mut headers = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; BATCH];
    let mut offered = 0;
    for ((queued, envelope), header) in queued.iter().zip(&mut envelopes).zip(&mut headers) {
        let datagram = &bytes[queued.bytes.clone()];
        let envelope =
            envelope.write(Envelope::around(datagram.as_ptr().cast_mut(), datagram.len()));
        let address_len = queued.to.map_or(0, |to| envelope.set_peer(to.peer));
        let control_len = match (queued.to.and_then(|to| to.local), queued.segment) {
            (Some(source), _) => envelope.set_source(source),
            (None, Some(len)) => envelope.set_segment(len),
            (None, None) => 0,
        };
        header.write(envelope.header(address_len, control_len));
        offered += 1;
    }
    // SAFETY: the first `offered` headers are set. They point at envelopes and bytes that stay
    // where they are until the call returns, and the kernel only reads the bytes.
    checked(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), offered, 0) })
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn checked(result: libc::c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

impl Envelope {
    fn around(data: *mut u8, len: usize) -> Self {
        // SAFETY: every field is a C struct of integers and raw pointers, for which zero is valid.
        let empty: Self = unsafe { std::mem::zeroed() };
        Self { data: libc::iovec { iov_base: data.cast(), iov_len: len }, ..empty }
    }

    fn header(&mut self, address_len: usize, control_len: usize) -> libc::mmsghdr {
        // SAFETY: a C struct of integers and raw pointers, for which zero is valid.
        let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
        header.msg_hdr.msg_iov = &raw mut self.data;
        header.msg_hdr.msg_iovlen = 1;
        if address_len > 0 {
            header.msg_hdr.msg_name = (&raw mut self.address).cast();
            header.msg_hdr.msg_namelen = address_len as _;
        }
        if control_len > 0 {
            header.msg_hdr.msg_control = (&raw mut self.control).cast();
            header.msg_hdr.msg_controllen = control_len as _;
        }
        header
    }

    fn reply_addr(&self) -> ReplyAddr {
        // SAFETY: both unions started zeroed and hold only integers, so any member can be read.
        let (v4, v6, info_v4, info_v6) = unsafe {
            (self.address.v4, self.address.v6, self.control.info.v4, self.control.info.v6)
        };
        let peer = match libc::c_int::from(v4.sin_family) {
            libc::AF_INET => {
                SocketAddr::from((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)))
            }
            libc::AF_INET6 => SocketAddrV6::new(
                v6.sin6_addr.s6_addr.into(),
                u16::from_be(v6.sin6_port),
                0,
                v6.sin6_scope_id,
            )
            .into(),
            _ => return ReplyAddr { peer: (Ipv4Addr::UNSPECIFIED, 0).into(), local: None },
        };
        let local = match (self.control.header.cmsg_level, self.control.header.cmsg_type) {
            (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                Some(Ipv4Addr::from(info_v4.ipi_spec_dst.s_addr.to_ne_bytes()).into())
            }
            (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                Some(Ipv6Addr::from(info_v6.ipi6_addr.s6_addr).into())
            }
            _ => None,
        };
        ReplyAddr { peer, local }
    }

    /// Returns the length of the address.
    fn set_peer(&mut self, peer: SocketAddr) -> usize {
        match peer {
            SocketAddr::V4(peer) => {
                self.address.v4 = libc::sockaddr_in {
                    sin_family: libc::AF_INET as _,
                    sin_port: peer.port().to_be(),
                    sin_addr: in_addr(*peer.ip()),
                    sin_zero: [0; 8],
                };
                size_of::<libc::sockaddr_in>()
            }
            SocketAddr::V6(peer) => {
                self.address.v6 = libc::sockaddr_in6 {
                    sin6_family: libc::AF_INET6 as _,
                    sin6_port: peer.port().to_be(),
                    sin6_flowinfo: 0,
                    sin6_addr: libc::in6_addr { s6_addr: peer.ip().octets() },
                    sin6_scope_id: peer.scope_id(),
                };
                size_of::<libc::sockaddr_in6>()
            }
        }
    }

    /// Returns the length of the control message. The interface is left to the routing table.
    fn set_source(&mut self, source: IpAddr) -> usize {
        let Control { header, info } = &mut self.control;
        let info_len = match source {
            IpAddr::V4(source) => {
                (header.cmsg_level, header.cmsg_type) = (libc::IPPROTO_IP, libc::IP_PKTINFO);
                info.v4 = libc::in_pktinfo {
                    ipi_ifindex: 0,
                    ipi_spec_dst: in_addr(source),
                    ipi_addr: in_addr(Ipv4Addr::UNSPECIFIED),
                };
                size_of::<libc::in_pktinfo>()
            }
            IpAddr::V6(source) => {
                (header.cmsg_level, header.cmsg_type) = (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO);
                info.v6 = libc::in6_pktinfo {
                    ipi6_addr: libc::in6_addr { s6_addr: source.octets() },
                    ipi6_ifindex: 0,
                };
                size_of::<libc::in6_pktinfo>()
            }
        };
        self.end_control(info_len)
    }

    /// Returns the length of the control message.
    fn set_segment(&mut self, len: u16) -> usize {
        let Control { header, info } = &mut self.control;
        (header.cmsg_level, header.cmsg_type) = (libc::SOL_UDP, libc::UDP_SEGMENT);
        info.segment = len;
        self.end_control(size_of_val(&len))
    }

    fn end_control(&mut self, info_len: usize) -> usize {
        let len = size_of::<libc::cmsghdr>() + info_len;
        self.control.header.cmsg_len = len as _;
        len
    }
}

fn in_addr(address: Ipv4Addr) -> libc::in_addr {
    libc::in_addr { s_addr: u32::from_ne_bytes(address.octets()) }
}
