//! A DNS server under test, with an address and a directory of its own.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::client::Client;
use super::corefile::{HOSTS, HOSTS_FILE};
use super::dns::{Query, Verdict};
use super::interrupt::wait_until;
use super::loopback::listen_address;
use super::process::Process;

pub const OVERRIDE_FILE: &str = "upstreams.conf";
/// Before a server listens, a query is refused at once, so this adds nothing to a timed start.
const RETRY: Duration = Duration::from_secs(2);

/// A server's listen address and temporary directory.
pub struct Sandbox {
    pub address: SocketAddr,
    dir: TempDir,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let sandbox = Self { address: listen_address()?, dir: tempfile::tempdir()? };
        sandbox.write(HOSTS_FILE, HOSTS)?;
        Ok(sandbox)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Replaces a file in one step, as the server may be reading it.
    pub fn write(&self, file: &str, contents: &str) -> Result<()> {
        let temporary = self.dir().join(format!("{file}.tmp"));
        fs::write(&temporary, contents)?;
        Ok(fs::rename(temporary, self.dir().join(file))?)
    }

    /// A command for an unloop whose state is here, whatever our own environment says.
    pub fn unloop(&self, binary: &Path) -> Command {
        let mut command = Command::new(binary);
        command.env("UNLOOP_STATE_DIR", self.dir());
        command.env("UNLOOP_OVERRIDE", self.dir().join(OVERRIDE_FILE));
        command
    }

    /// The command that serves the `Corefile` here.
    pub fn unloop_serve(&self, binary: &Path, workers: usize) -> Command {
        let mut command = self.unloop(binary);
        command.args(["serve", "--conf", "Corefile", "--workers", &workers.to_string()]);
        command
    }

    /// Runs an unloop command that must succeed.
    pub fn run_unloop(&self, binary: &Path, arguments: &[&str]) -> Result<()> {
        let output = self.unloop(binary).args(arguments).output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "unloop {}: {stderr}", arguments.join(" "));
        Ok(())
    }

    pub fn status(&self, binary: &Path) -> Result<serde_json::Value> {
        // `status` may exit with 1 for a finding, so only the output counts.
        let output = self.unloop(binary).args(["status", "--json"]).output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| format!("unloop status: {}", String::from_utf8_lossy(&output.stderr)))
    }

    pub fn reports_loop(&self, binary: &Path) -> Result<bool> {
        let status = self.status(binary)?;
        let upstreams = status["upstreams"].as_array().context("unloop status has no upstreams")?;
        Ok(upstreams.iter().any(|upstream| upstream["state"] == "looping"))
    }
}

pub struct Server {
    pub name: String,
    pub process: Process,
    pub sandbox: Sandbox,
}

impl Server {
    pub fn spawn(name: &str, command: &Command, sandbox: Sandbox, cores: &[usize]) -> Result<Self> {
        let process = Process::spawn(command, sandbox.dir(), cores)?;
        Ok(Self { name: name.to_owned(), process, sandbox })
    }

    pub fn address(&self) -> SocketAddr {
        self.sandbox.address
    }

    /// Asks until the answer is right, and says how long that took.
    pub fn wait_for_answer(&self, query: &Query) -> Result<Duration> {
        let mut client = Client::udp(0, self.address(), RETRY)?;
        let mut last = Ok(Verdict::Failed);
        let waited = wait_until(&format!("`{query}` is answered"), || {
            self.process.ensure_running()?;
            last = client.ask(query);
            Ok(matches!(last, Ok(Verdict::Right)))
        });
        waited.map_err(|error| self.annotate_error(error.context(format!("after {last:?}"))))
    }

    /// Adds the server's name and last output to an error, unless it has them already.
    pub fn annotate_error(&self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<AnnotatedError>() {
            return error;
        }
        let (name, output) = (&self.name, self.process.last_output());
        AnnotatedError(format!("{name}: {error:#}\nIts last output:\n{output}")).into()
    }

    /// The datagrams that the kernel dropped because the server's sockets were full.
    pub fn dropped(&self) -> Result<u64> {
        let SocketAddr::V4(address) = self.address() else { bail!("servers listen on IPv4") };
        let ip = u32::from_ne_bytes(address.ip().octets());
        let local = format!("{ip:08X}:{:04X}", address.port());
        let table = fs::read_to_string("/proc/net/udp")?;
        let rows = table.lines().map(str::split_whitespace);
        let ours = rows.filter_map(|mut row| (row.nth(1)? == local).then(|| row.last())?);
        Ok(ours.map(str::parse::<u64>).sum::<Result<_, _>>()?)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct AnnotatedError(String);
