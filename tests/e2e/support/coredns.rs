//! A real CoreDNS, from the `PATH`.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;

use super::{Client, Process, Sandbox, free_port};

/// Dereferences to its [`Process`].
pub struct CoreDns {
    process: Process,
    /// 127.0.0.1 and its port.
    pub address: SocketAddr,
    _files: Sandbox,
}

impl CoreDns {
    /// Runs a Corefile in which `@port` stands for a fresh port, and waits until it serves.
    #[track_caller]
    pub fn start(corefile: &str) -> Self {
        Self::start_in(Sandbox::new(), free_port(), corefile)
    }

    #[track_caller]
    pub fn start_in(sandbox: Sandbox, port: u16, corefile: &str) -> Self {
        sandbox.write("Corefile", corefile.replace("@port", &port.to_string()));
        let process = Process::spawn(sandbox.command("coredns"));
        process.wait_for_log("CoreDNS-");
        Self { process, address: (Ipv4Addr::LOCALHOST, port).into(), _files: sandbox }
    }

    pub fn udp(&self) -> Client {
        Client::udp(self.address)
    }
}

impl Deref for CoreDns {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
