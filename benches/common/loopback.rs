//! Addresses and sockets. Nothing here is reachable from beyond this machine.

use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::Context;
use socket2::{Domain, Socket, Type};

/// A free port on an address of this process's own. The port is below the ephemeral range, so it
/// stays free while a server starts or an upstream is stopped.
pub fn listen_address() -> anyhow::Result<SocketAddr> {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(15300);
    let ip = Ipv4Addr::from_bits(0x7f80_0000 | std::process::id());
    (0..100)
        .map(|_| SocketAddr::from((ip, NEXT_PORT.fetch_add(1, Ordering::Relaxed))))
        .find(|address| UdpSocket::bind(address).is_ok() && TcpListener::bind(address).is_ok())
        .with_context(|| format!("found no free port on {ip}"))
}

/// A source address that is different for each `client`.
pub fn client_ip(client: usize) -> Ipv4Addr {
    Ipv4Addr::new(127, 1, (client / 250) as u8, (client % 250) as u8 + 1)
}

pub fn udp_client(client: usize, server: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((client_ip(client), 0))?;
    socket.connect(server)?;
    Ok(socket)
}

pub fn tcp_client(client: usize, server: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((client_ip(client), 0)).into())?;
    socket.set_tcp_nodelay(true)?;
    socket.connect_timeout(&server.into(), Duration::from_secs(2))?;
    Ok(socket.into())
}

/// Every UDP server's socket buffer size. The kernel caps it at `net.core.rmem_max`.
pub const SOCKET_BUFFER: usize = 4 << 20;

/// Binds with `SO_REUSEPORT`, so that several workers may share an address.
pub fn udp_server(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_reuse_port(true)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// Empties a non-blocking stream into `input`, in a single call unless that fills `scratch`.
pub fn read_available(
    stream: &mut impl Read,
    scratch: &mut [u8],
    input: &mut Vec<u8>,
) -> io::Result<()> {
    loop {
        let len = unless_blocked(stream.read(scratch))?;
        input.extend_from_slice(&scratch[..len]);
        if len < scratch.len() {
            return Ok(());
        }
    }
}

pub fn unless_blocked(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        result => result,
    }
}
