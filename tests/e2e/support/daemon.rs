//! The real binary, running as a daemon.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::process::Command;

use serde_json::Value;

use super::namespace::is_isolated;
use super::*;

/// Stands for the daemon's port in a Corefile, an argument or a file given to [`DaemonBuilder`].
const PORT: &str = "@port";

/// The arguments, files and environment of a daemon that has yet to start.
#[must_use]
pub struct DaemonBuilder {
    sandbox: Sandbox,
    port: u16,
    wrapper: Vec<String>,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    files: Vec<(String, String)>,
}

impl DaemonBuilder {
    /// Takes this port instead of a fresh one.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Runs in a sandbox that the test has prepared.
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        Self { sandbox, ..self }
    }

    /// Runs under a program that ends by executing the daemon, such as `prlimit`.
    pub fn under(self, wrapper: &[&str]) -> Self {
        Self { wrapper: owned(wrapper), ..self }
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(owned(arguments));
        self
    }

    pub fn env(mut self, variable: &str, value: impl ToString) -> Self {
        self.environment.push((variable.to_owned(), value.to_string()));
        self
    }

    /// The default is two.
    pub fn workers(self, count: usize) -> Self {
        self.env("UNLOOP_WORKERS", count)
    }

    /// Adds a file, at a path relative to the daemon's working directory.
    pub fn file(mut self, relative: &str, contents: &str) -> Self {
        self.files.push((relative.to_owned(), contents.to_owned()));
        self
    }

    pub fn override_file(self, contents: &str) -> Self {
        self.file("state/upstreams.conf", contents)
    }

    /// Starts the daemon and waits until it serves.
    #[track_caller]
    pub fn start(self) -> Daemon {
        let daemon = self.spawn();
        daemon.wait_until_serving();
        daemon
    }

    /// Starts the daemon without waiting for it.
    pub fn spawn(self) -> Daemon {
        self.spawn_with(Process::spawn)
    }

    pub fn spawn_with(self, spawn: impl FnOnce(Command) -> Process) -> Daemon {
        self.write_files();
        let address = (Ipv4Addr::LOCALHOST, self.port).into();
        Daemon { process: spawn(self.command()), address, builder: self }
    }

    /// Runs a daemon that is expected to end by itself.
    #[track_caller]
    pub fn finish(self) -> CommandOutput {
        self.write_files();
        run(&mut self.command())
    }

    fn write_files(&self) {
        self.files.iter().for_each(|(relative, contents)| self.write(relative, contents));
    }

    fn write(&self, relative: &str, contents: &str) {
        assert!(
            is_isolated() || !contents.contains(" /etc/resolv.conf"),
            "this would send probes to the machine's own nameserver: use in_namespace"
        );
        self.sandbox.write(relative, self.fill(contents));
    }

    fn command(&self) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([UNLOOP]);
        let mut command = self.sandbox.command(words.next().unwrap());
        command.args(words).args(self.arguments.iter().map(|argument| self.fill(argument)));
        command.envs(self.environment.iter().cloned());
        command
    }

    fn fill(&self, text: &str) -> String {
        text.replace(PORT, &self.port.to_string())
    }
}

/// Displays as its address, and dereferences to its [`Process`] for the log and signals.
pub struct Daemon {
    process: Process,
    /// 127.0.0.1 and the daemon's port.
    pub address: SocketAddr,
    builder: DaemonBuilder,
}

impl Daemon {
    /// One block for `.` on 127.0.0.1, holding these directives. The first is on line 3.
    pub fn block(directives: &str) -> DaemonBuilder {
        Self::corefile(&root_block(directives))
    }

    /// A block that does nothing but forward to `upstream`, on line 3. It waits for a reply for
    /// longer than a client does, so a busy machine or a closed [`Gate`] cannot cause a timeout.
    pub fn forwarding_to(upstream: &impl fmt::Display) -> DaemonBuilder {
        Self::block(&format!("forward . {upstream} {{\nread_timeout 1m\n}}"))
    }

    /// A whole Corefile, in which `@port` stands for the daemon's port.
    pub fn corefile(text: &str) -> DaemonBuilder {
        Self::arguments(&["serve", "--conf", "Corefile"]).file("Corefile", text)
    }

    /// A whole command line, in which `@port` stands for the daemon's port.
    pub fn arguments(arguments: &[&str]) -> DaemonBuilder {
        let builder = DaemonBuilder {
            sandbox: Sandbox::new(),
            port: free_port(),
            wrapper: Vec::new(),
            arguments: owned(arguments),
            environment: Vec::new(),
            files: Vec::new(),
        };
        builder.workers(2)
    }

    pub fn udp(&self) -> Client {
        Client::udp(self.address)
    }

    pub fn tcp(&self) -> Client {
        Client::tcp(self.address)
    }

    /// Asks over UDP for a name's A records, with EDNS.
    #[track_caller]
    pub fn lookup(&self, name: &str) -> Message {
        self.udp().lookup(name)
    }

    #[track_caller]
    pub fn ask(&self, query: &Message) -> Message {
        self.udp().ask(query)
    }

    /// [`Client::wait_for_answer`], over UDP.
    #[track_caller]
    pub fn wait_for_answer(&self, zone: &str, address: &str) {
        self.udp().wait_for_answer(zone, address);
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.builder.sandbox
    }

    /// Replaces a file in the working directory, such as `Corefile`, filling in `@port`.
    pub fn write(&self, relative: &str, contents: &str) {
        self.builder.write(relative, contents);
    }

    /// Replaces the Corefile with one as [`Daemon::block`] makes it.
    pub fn write_block(&self, directives: &str) {
        self.write("Corefile", &root_block(directives));
    }

    /// Runs another `unloop` command with this daemon's state directory and environment.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> CommandOutput {
        let environment = self.builder.environment.iter().cloned();
        run(self.sandbox().command(UNLOOP).args(arguments).envs(environment))
    }

    /// Runs `unloop override` with these words, which must succeed.
    #[track_caller]
    pub fn edit_override(&self, words: &str) {
        self.run(&["override"].into_iter().chain(words.split(' ')).collect::<Vec<_>>()).success();
    }

    /// What `unloop status --json` prints.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.run(&["status", "--json"]).json()
    }

    /// The row of `status` for an upstream of a zone, or null.
    #[track_caller]
    pub fn upstream_row(&self, zone: &str, address: impl ToString) -> Value {
        let (status, address) = (self.status(), address.to_string());
        let mut rows = status["upstreams"].as_array().unwrap().iter();
        let row = rows.find(|row| row["zone"] == zone && row["address"] == address);
        row.cloned().unwrap_or_default()
    }

    /// Waits until `status` shows an upstream as `healthy`, `down` or `looping`, and gives its row.
    #[track_caller]
    pub fn wait_for_state(&self, zone: &str, address: impl ToString, state: &str) -> Value {
        let address = address.to_string();
        wait_for(&format!("{address} to be {state} for {zone}"), || {
            Some(self.upstream_row(zone, &address)).filter(|row| row["state"] == state)
        })
    }

    /// Kills the daemon, if it still runs, and starts it again with the same files and a new log.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(self.builder.command());
        self.wait_until_serving();
    }

    /// Starts a second process with the same files and `--replace`, without waiting for it.
    pub fn spawn_successor(&self, workers: usize) -> Process {
        let mut command = self.builder.command();
        command.arg("--replace").env("UNLOOP_WORKERS", workers.to_string());
        Process::spawn(command)
    }

    /// Waits until `successor` serves, and makes it this daemon's process. Returns the old one.
    #[track_caller]
    pub fn switch_to(&mut self, successor: Process) -> Process {
        let old = std::mem::replace(&mut self.process, successor);
        self.wait_until_serving();
        old
    }

    #[track_caller]
    pub fn wait_until_serving(&self) {
        self.wait_for_line("the banner", |line| line.starts_with("unloop-"));
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl fmt::Display for Daemon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

fn root_block(directives: &str) -> String {
    format!(".:{PORT} {{\nbind 127.0.0.1\n{directives}\n}}\n")
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
