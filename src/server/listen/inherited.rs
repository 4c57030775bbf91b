//! Listening sockets that an earlier process has bound, and that systemd or a hand-over passes on.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use socket2::{Socket, Type};

use super::sockets::ListenerSockets;
use crate::corefile::Scheme;
use crate::dns::wire::Protocol;
use crate::sys;

#[derive(Default)]
pub struct Inherited {
    udp: Vec<(SocketAddr, Arc<UdpSocket>)>,
    tcp: Vec<(SocketAddr, Arc<TcpListener>)>,
}

impl Inherited {
    /// Descriptors that are not bound IP sockets are closed.
    pub fn new(descriptors: impl IntoIterator<Item = OwnedFd>) -> Self {
        let mut inherited = Self::default();
        for descriptor in descriptors {
            inherited.add(descriptor.into());
        }
        inherited
    }

    fn add(&mut self, socket: Socket) -> Option<()> {
        let address = socket.local_addr().ok()?.as_socket()?;
        // A socket unit of the user's own does not prepare its sockets as we do.
        socket.set_nonblocking(true).ok()?;
        match socket.r#type().ok()? {
            // A UDP socket that is connected was being closed, and gets no more queries.
            Type::DGRAM if socket.peer_addr().is_err() => {
                if address.ip().is_unspecified() {
                    sys::report_destinations(&socket, address.ip()).ok()?;
                }
                self.udp.push((address, Arc::new(socket.into())));
            }
            Type::STREAM => self.tcp.push((address, Arc::new(socket.into()))),
            _ => {}
        }
        Some(())
    }

    pub fn ports(&self) -> impl Iterator<Item = (Protocol, u16)> {
        let udp = self.udp.iter().map(|(address, _)| (Protocol::Udp, address.port()));
        udp.chain(self.tcp.iter().map(|(address, _)| (Protocol::Tcp, address.port())))
    }

    pub fn tcp_at(&self, address: SocketAddr) -> impl Iterator<Item = Arc<TcpListener>> {
        at(&self.tcp, address)
    }

    pub fn of_listener(&self, scheme: Scheme, address: SocketAddr) -> Vec<ListenerSockets> {
        let (udp, tcp) = (at(&self.udp, address).map(Some), self.tcp_at(address).map(Some));
        match scheme {
            Scheme::Dns => udp.zip(tcp).map(|(udp, tcp)| ListenerSockets { udp, tcp }).collect(),
            Scheme::Tls | Scheme::Https => {
                tcp.map(|tcp| ListenerSockets { udp: None, tcp }).collect()
            }
            Scheme::Quic => udp.map(|udp| ListenerSockets { udp, tcp: None }).collect(),
        }
    }
}

/// On a host without IPv6, the IPv4 wildcard was bound in place of the IPv6 one.
fn at<S>(sockets: &[(SocketAddr, Arc<S>)], wanted: SocketAddr) -> impl Iterator<Item = Arc<S>> {
    let matches = move |bound: &SocketAddr| {
        let are_wildcards = bound.ip().is_unspecified() && wanted.ip().is_unspecified();
        *bound == wanted || are_wildcards && wanted.is_ipv6() && bound.port() == wanted.port()
    };
    sockets.iter().filter(move |(bound, _)| matches(bound)).map(|(_, socket)| socket.clone())
}
