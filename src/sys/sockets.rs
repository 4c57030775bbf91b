//! Small socket calls.

use std::io;

use socket2::{Domain, Socket, Type};

pub fn udp_socket(domain: Domain) -> io::Result<Socket> {
    Socket::new(domain, Type::DGRAM.nonblocking(), None)
}

pub fn interface_index(name: &str) -> io::Result<u32> {
    rustix::net::netdevice::name_to_index(udp_socket(Domain::IPV6)?, name)
        .map_err(|_| io::Error::other(format!("there is no interface {name}")))
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
