//! Pieces of Corefiles.

use std::net::SocketAddr;

use super::loopback::listen_address;

/// The file that [`stock`] reads, as k3s does its list of nodes.
pub const HOSTS_FILE: &str = "NodeHosts";

pub const HOSTS: &str = "192.0.2.1 node-1\n192.0.2.2 node-2\n192.0.2.3 node-3\n";

pub fn block(zone: &str, listen: SocketAddr, directives: &str) -> String {
    format!("{zone}:{} {{\nbind {}\n{directives}\n}}\n", listen.port(), listen.ip())
}

/// What Kubernetes distributions turn on around `cache` and `forward`.
pub fn stock(http: &Http) -> String {
    let Http { health, ready, metrics } = http;
    let hosts = hosts(HOSTS_FILE);
    format!(
        "errors\nhealth {health}\nready {ready}\nprometheus {metrics}\n\
         {hosts}loop\nreload\nloadbalance\n"
    )
}

/// `hosts`, with a file that is relative to the server's directory.
pub fn hosts(file: &str) -> String {
    format!("hosts {file} {{\nttl 60\nfallthrough\n}}\n")
}

pub fn cache(capacity: u64) -> String {
    format!("cache 3600 {{\nsuccess {capacity}\ndenial {capacity}\n}}\n")
}

pub fn forward(upstream: SocketAddr) -> String {
    format!("forward . {upstream}\n")
}

/// `forward` to two upstreams, the first preferred.
pub fn forward_in_order(first: SocketAddr, second: SocketAddr) -> String {
    format!("forward . {first} {second} {{\npolicy sequential\n}}\n")
}

pub struct Http {
    pub health: SocketAddr,
    pub ready: SocketAddr,
    pub metrics: SocketAddr,
}

impl Http {
    pub fn on_free_ports() -> anyhow::Result<Self> {
        Ok(Self { health: listen_address()?, ready: listen_address()?, metrics: listen_address()? })
    }
}
