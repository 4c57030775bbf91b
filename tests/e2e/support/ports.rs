//! Ports that no other test, in this process or another, will use.
//!
//! Asking the kernel for a port and closing it again is a race. Instead a process reserves a block
//! below the ephemeral range, by listening on the block's first port for as long as it lives.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use parking_lot::Mutex;

const PORTS: Range<u16> = 20_000..32_000;
const BLOCK_SIZE: u16 = 100;

struct ReservedPorts {
    blocks: Vec<TcpListener>,
    unused: Vec<u16>,
}

static RESERVED: Mutex<ReservedPorts> =
    Mutex::new(ReservedPorts { blocks: Vec::new(), unused: Vec::new() });

/// A port that is free for UDP and TCP on every address.
pub fn free_port() -> u16 {
    let mut reserved = RESERVED.lock();
    loop {
        if let Some(port) = reserved.unused.pop() {
            return port;
        }
        let (first, listener) = PORTS
            .step_by(BLOCK_SIZE.into())
            .find_map(|port| Some((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?)))
            .expect("every block of test ports is claimed");
        let busy = ports_in_use();
        reserved.unused = (first + 1..first + BLOCK_SIZE).filter(|p| !busy.contains(p)).collect();
        reserved.blocks.push(listener);
    }
}

/// A free port on 127.0.0.1. Until something binds it, it refuses connections and datagrams.
pub fn free_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port()).into()
}

fn ports_in_use() -> HashSet<u16> {
    let local_port = |row: &str| {
        let (_, port) = row.split_whitespace().nth(1)?.split_once(':')?;
        u16::from_str_radix(port, 16).ok()
    };
    ["tcp", "tcp6", "udp", "udp6"]
        .iter()
        .filter_map(|table| std::fs::read_to_string(format!("/proc/net/{table}")).ok())
        .flat_map(|table| table.lines().filter_map(local_port).collect::<Vec<_>>())
        .collect()
}
