//! One-off lookups, for use off the hot path.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

/// Asks one server under a random ID, over TCP if the reply is truncated. Any reply code is `Ok`.
pub async fn ask(_server: SocketAddr, _query: &[u8], _timeout: Duration) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The addresses of a host name, from the hosts file or else the first of `servers` that has any.
pub async fn addresses(_host: &str, _servers: &[SocketAddr]) -> io::Result<Vec<IpAddr>> {
    Err(io::ErrorKind::Unsupported.into())
}
