//! Running the daemon: flags, signals, reloads, probes, logs and metrics.

mod control_socket;
mod dnstap;
mod flags;
mod handover;
mod http_clients;
mod json_log;
mod logs;
mod metrics;
mod monitoring;
mod probes;
mod query;
mod reload;
mod settings;
mod top;

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;

use crate::support::*;

/// `None` if nothing answers.
fn status_of(address: SocketAddr, path: &str) -> Option<u16> {
    http_get(address, path).ok().map(|response| response.status)
}

/// Has the daemon reload, and waits until it has.
#[track_caller]
fn reload(daemon: &Daemon) {
    let count = || daemon.log_lines("Reloading complete").len();
    let before = count();
    daemon.signal(Signal::USR1);
    eventually("the reload", || count() > before);
}

/// A table of `/proc/net`, and a state as it numbers it.
type SocketKind = (&'static str, &'static str);
const UDP: SocketKind = ("udp", "07");
const LISTENING: SocketKind = ("tcp", "0A");
const ESTABLISHED: SocketKind = ("tcp", "01");

/// The inodes of the IPv4 sockets on a local port.
fn sockets((table, state): SocketKind, port: u16) -> BTreeSet<String> {
    let port = format!(":{port:04X}");
    // One reading can skip a row when other sockets close meanwhile.
    let rows = [(); 3].map(|()| fs::read_to_string(format!("/proc/net/{table}")).unwrap()).concat();
    let rows = rows.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[1].ends_with(&port) && row[3] == state).map(|r| r[9].into()).collect()
}
