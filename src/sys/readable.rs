//! Waiting until a descriptor is readable.
//!
//! tokio's own socket types also wait for writability, which wakes the thread after every send.

use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A value that keeps one descriptor open for as long as it lives. It cannot be named, and so not
/// implemented, outside this file.
pub trait Owner: AsRawFd {}

impl Owner for OwnedFd {}
impl Owner for Arc<UdpSocket> {}

pub fn watch_readable<T: Owner>(owner: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: the result holds `owner`, and both kinds of owner keep their descriptor open and
    // unchanged until they are dropped. No caller swaps the owner out through `get_mut`.
    Ok(unsafe { AsyncFd::register_with_interest(owner, Interest::READABLE) }?)
}
