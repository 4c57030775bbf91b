//! A child process that cannot outlive us, and its use of CPU, memory and descriptors.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Runs `command` in `dir`, which also takes its output, and on `cores` unless that is empty.
    ///
    /// The kernel kills the child when the calling thread ends, however it ends.
    pub fn spawn(command: &Command, dir: &Path, cores: &[usize]) -> Result<Self> {
        let mut wrapped = Command::new("setpriv");
        wrapped.args(["--pdeathsig", "KILL"]);
        if !cores.is_empty() {
            // Before the program starts, since servers count their cores at once.
            let list: Vec<_> = cores.iter().map(usize::to_string).collect();
            wrapped.args(["taskset", "--cpu-list", &list.join(",")]);
        }
        wrapped.arg(command.get_program()).args(command.get_args());
        wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));

        let log = dir.join("output.log");
        let output = File::create(&log)?;
        wrapped.current_dir(dir).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(Self { child: wrapped.spawn().context("cannot run setpriv, from util-linux")?, log })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.pid(), signal)?)
    }

    pub fn ensure_running(&self) -> Result<()> {
        if self.status("State")?.starts_with('Z') {
            bail!("the process has ended");
        }
        Ok(())
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn last_output(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(15)..].join("\n")
    }

    /// The time that its present threads have run, in user space and in the kernel.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanoseconds = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.id()))? {
            // Unlike `stat`, this is not rounded to clock ticks. The thread may just have ended.
            if let Ok(figures) = fs::read_to_string(thread?.path().join("schedstat")) {
                nanoseconds += figures.split(' ').next().unwrap_or_default().parse::<u64>()?;
            }
        }
        Ok(Duration::from_nanos(nanoseconds))
    }

    pub fn cpu_time_since(&self, earlier: Duration) -> Result<Duration> {
        Ok(self.cpu_time()?.saturating_sub(earlier))
    }

    /// Anonymous resident memory, in bytes: the pages that no file backs.
    pub fn heap_and_stacks(&self) -> Result<f64> {
        self.bytes("RssAnon")
    }

    /// The largest resident size since the process started, in bytes, mapped files included.
    pub fn peak_resident(&self) -> Result<f64> {
        self.bytes("VmHWM")
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.id()))?.count())
    }

    fn bytes(&self, field: &str) -> Result<f64> {
        self.ensure_running()?;
        Ok(self.status(field)?.trim_end_matches(" kB").parse::<f64>()? * 1024.0)
    }

    fn status(&self, field: &str) -> Result<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.with_context(|| format!("no {field} in /proc"))?.trim().to_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
