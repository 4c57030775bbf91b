//! A network namespace behind a bridge.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::TempDir;

use crate::common::interrupt::wait_until;
use crate::common::process::Process;

pub const BRIDGE: &str = "pods";

pub fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 244, 0, number)
}

pub fn ip(words: &str) -> Result<String> {
    let output = Command::new("ip").args(words.split(' ')).output()?;
    ensure!(output.status.success(), "ip {words}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub struct Pod {
    namespace: File,
    /// It keeps the namespace alive.
    _holder: Process,
    _dir: TempDir,
}

impl Pod {
    /// `name` is that of its port on the bridge.
    pub fn start(name: &str, number: u8) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let holder = Process::spawn(
            Command::new("unshare").args(["--net", "sleep", "1d"]),
            dir.path(),
            &[],
        )?;
        let (pid, own) = (holder.id(), std::fs::read_link("/proc/self/ns/net")?);
        let path = format!("/proc/{pid}/ns/net");
        wait_until("the pod has a network", || Ok(std::fs::read_link(&path)? != own))?;
        let pod = Self { namespace: File::open(path)?, _holder: holder, _dir: dir };
        ip(&format!("link add {name} up master {BRIDGE} type veth peer name eth0 netns {pid}"))?;
        pod.run(|| {
            ip(&format!("address add {}/24 dev eth0", address(number)))?;
            ip("link set eth0 up")
        })?;
        let forwards = || Ok(ip(&format!("-d link show {name}"))?.contains("state forwarding"));
        wait_until("the pod's port forwards", forwards)?;
        Ok(pod)
    }

    /// Runs `work` on a thread in the pod's network.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                move_into_link_name_space(
                    self.namespace.as_fd(),
                    Some(LinkNameSpaceType::Network),
                )?;
                work()
            });
            thread.join().unwrap_or_else(|_| Err(anyhow!("a thread panicked")))
        })
    }
}
