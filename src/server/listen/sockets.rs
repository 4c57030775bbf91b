//! Binding a listener's sockets, and saying why that failed.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use anyhow::anyhow;
use socket2::{Domain, Socket, Type};

use crate::corefile::Scheme;
use crate::dns::wire::Protocol;
use crate::support::log;
use crate::sys;

const TCP_BACKLOG: i32 = 1024;
/// Room for a burst of a few thousand queries. The kernel lowers it to `net.core.rmem_max`.
const UDP_BUFFER: usize = 2 << 20;

/// What to do about another process that has the port and, like us, allows sharing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortSharing {
    Refuse,
    /// As CoreDNS does, so that a new pod can start beside the old one.
    Allow,
}

/// What one worker serves of one listener.
#[derive(Clone)]
pub struct ListenerSockets {
    pub udp: Option<Arc<UdpSocket>>,
    pub tcp: Option<Arc<TcpListener>>,
}

pub fn bind(scheme: Scheme, address: SocketAddr) -> anyhow::Result<ListenerSockets> {
    on_supported_family(address, |address| open(scheme, address, true))
        .map_err(|error| explain(address, &error))
}

/// Our workers share each port, so binding alone would not reveal a second resolver on it.
pub fn ensure_alone(
    scheme: Scheme,
    address: SocketAddr,
    sharing: PortSharing,
) -> anyhow::Result<()> {
    match on_supported_family(address, |address| open(scheme, address, false)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse && sharing == PortSharing::Allow => {
            bind(scheme, address)?;
            log::warning!("another process listens on {address} too, and gets some of its queries");
            Ok(())
        }
        outcome => outcome.map(drop).map_err(|error| explain(address, &error)),
    }
}

/// A host that lacks IPv6, or whose security policy denies it, still has a wildcard.
pub fn on_supported_family<T>(
    address: SocketAddr,
    open: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let lacks_ipv6 = |error: &io::Error| {
        matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EPROTONOSUPPORT))
            || matches!(error.kind(), ErrorKind::AddrNotAvailable | ErrorKind::PermissionDenied)
    };
    match open(address) {
        Err(error) if address.ip().is_unspecified() && lacks_ipv6(&error) => {
            open((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        outcome => outcome,
    }
}

fn open(scheme: Scheme, address: SocketAddr, shared: bool) -> io::Result<ListenerSockets> {
    let socket = |kind| {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        socket.set_nonblocking(true)?;
        socket.set_reuse_port(shared)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        io::Result::Ok(socket)
    };
    let udp = || {
        let udp = socket(Type::DGRAM)?;
        if address.ip().is_unspecified() {
            sys::report_destinations(&udp, address.ip())?;
        }
        let _ = udp.set_recv_buffer_size(UDP_BUFFER);
        let _ = udp.set_send_buffer_size(UDP_BUFFER);
        udp.bind(&address.into())?;
        io::Result::Ok(Arc::new(udp.into()))
    };
    let tcp = || {
        let tcp = socket(Type::STREAM)?;
        tcp.set_reuse_address(true)?;
        tcp.bind(&address.into())?;
        tcp.listen(TCP_BACKLOG)?;
        io::Result::Ok(Arc::new(tcp.into()))
    };
    let needs = |protocol| scheme.protocols().contains(&protocol);
    Ok(ListenerSockets {
        udp: needs(Protocol::Udp).then(udp).transpose()?,
        tcp: needs(Protocol::Tcp).then(tcp).transpose()?,
    })
}

/// A socket on a listener's port, to which the kernel gives all that `peer` sends to `local`.
pub fn connected_udp(local: SocketAddr, peer: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(local), Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_port(true)?;
    if local.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&local.into())?;
    socket.connect(&peer.into())?;
    Ok(socket.into())
}

fn explain(address: SocketAddr, error: &io::Error) -> anyhow::Error {
    let port = address.port();
    let fix = match error.kind() {
        ErrorKind::AddrInUse => {
            let usual = match port == 53 && address.ip().is_unspecified() {
                true => " (often systemd-resolved, on 127.0.0.53, which `bind` lets you avoid)",
                false => "",
            };
            format!(
                "the port is taken. `sudo ss -lntup 'sport = :{port}'` shows by which program{usual}: \
                 stop that, or choose another address or port with --listen or in the Corefile. If it is \
                 unloop, --replace takes over from it"
            )
        }
        ErrorKind::PermissionDenied => format!(
            "port {port} is privileged. Run as root, grant the capability with `sudo setcap \
             cap_net_bind_service=+ep \"$(command -v unloop)\"` (CAP_NET_BIND_SERVICE), or use a port \
             above 1023, as in --listen 127.0.0.1:1053"
        ),
        ErrorKind::AddrNotAvailable => format!(
            "no interface has {}. Add it, or listen on one that `ip address` lists",
            address.ip()
        ),
        _ => return anyhow!("cannot listen on {address}: {error}"),
    };
    anyhow!("cannot listen on {address}: {error}: {fix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wildcard_falls_back_to_ipv4_only_where_ipv6_cannot_be_had() {
        let falls_back = |code| {
            let open = |address: SocketAddr| match address {
                SocketAddr::V4(_) => Ok(()),
                SocketAddr::V6(_) => Err(io::Error::from_raw_os_error(code)),
            };
            on_supported_family("[::]:53".parse().unwrap(), open).is_ok()
        };
        assert_eq!([libc::EAFNOSUPPORT, libc::EACCES, libc::EPERM].map(falls_back), [true; 3]);
        assert_eq!([libc::EADDRINUSE, libc::EMFILE].map(falls_back), [false; 2]);
    }
}
