//! Small socket calls that differ between systems.

use std::io;

use socket2::{Domain, Socket, Type};

/// A non-blocking UDP socket. Linux needs no second call for that.
pub fn udp_socket(domain: Domain) -> io::Result<Socket> {
    #[cfg(target_os = "linux")]
    return Socket::new(domain, Type::DGRAM.nonblocking(), None);
    #[cfg(not(target_os = "linux"))]
    Socket::new(domain, Type::DGRAM, None).and_then(|it| it.set_nonblocking(true).map(|()| it))
}

pub fn interface_index(name: &str) -> io::Result<u32> {
    #[cfg(target_os = "linux")]
    let index = rustix::net::netdevice::name_to_index(udp_socket(Domain::IPV6)?, name).ok();
    #[cfg(not(target_os = "linux"))]
    let index = if_addrs::get_if_addrs()?.iter().find(|it| it.name == name).and_then(|it| it.index);
    index.ok_or_else(|| io::Error::other(format!("there is no interface {name}")))
}

/// Limits what the kernel takes ahead of sending it, on each connection that `listener` accepts.
pub fn limit_unsent(listener: &std::net::TcpListener, bytes: u32) {
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(listener).set_tcp_notsent_lowat(bytes);
    #[cfg(not(target_os = "linux"))]
    let _ = (listener, bytes);
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
