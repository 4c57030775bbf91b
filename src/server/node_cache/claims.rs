//! How unloops on one node know that another needs an address, as they do in a rollout.
//!
//! A claim is an abstract Unix socket. Those belong to the network namespace, which is all that two
//! pods share, and they end with their process. Nothing is ever read from one.

use std::io;
use std::net::IpAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// How many unloops can claim one address.
const SLOTS: u8 = 8;

pub struct Claim {
    _socket: Option<UnixDatagram>,
}

impl Claim {
    /// If every slot is taken, the others keep the address in place all the same.
    pub fn new(ip: IpAddr) -> Self {
        Self { _socket: slots(ip).find_map(|slot| UnixDatagram::bind_addr(&slot).ok()) }
    }
}

pub fn is_claimed(ip: IpAddr) -> bool {
    let connect = |slot| io::Result::Ok(UnixDatagram::unbound()?.connect_addr(&slot)?);
    slots(ip).any(|slot| connect(slot).is_ok())
}

/// Releases must agree on these names.
fn slots(ip: IpAddr) -> impl Iterator<Item = SocketAddr> {
    (0..SLOTS).flat_map(move |slot| SocketAddr::from_abstract_name(format!("unloop/{ip}/{slot}")))
}
