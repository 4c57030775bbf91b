//! A child process with its output captured.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::{eventually, wait_for};

const LINES_SHOWN_ON_FAILURE: usize = 60;

/// Killed when dropped. If the test is failing by then, the end of its output is printed.
pub struct Process {
    label: String,
    child: Mutex<Child>,
    lines: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Process {
    /// Starts `command`, with standard output and standard error as one log.
    pub fn spawn(command: Command) -> Self {
        Self::spawn_with_stdout(command, None)
    }

    pub fn spawn_with_stdout(mut command: Command, stdout: Option<Stdio>) -> Self {
        let label = command.get_program().to_string_lossy().into_owned();
        let (output, input) = std::io::pipe().unwrap();
        let stdout = stdout.unwrap_or_else(|| input.try_clone().unwrap().into());
        command.stdin(Stdio::null()).stdout(stdout).stderr(input);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {label}: {error}"));
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let log = lines.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                log.lock().push(String::from_utf8_lossy(&line).into_owned());
            }
        });
        Self { label, child: Mutex::new(child), lines, reader }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    /// Sets the soft limit on descriptors, and returns the previous one.
    pub fn limit_descriptors(&self, current: Option<u64>) -> Option<u64> {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let limits = Rlimit { current, maximum: getrlimit(Resource::Nofile).maximum };
        prlimit(Some(Pid::from_child(&self.child.lock())), Resource::Nofile, limits)
            .unwrap()
            .current
    }

    pub fn log(&self) -> String {
        self.lines.lock().join("\n")
    }

    /// The lines so far that contain `text`.
    pub fn log_lines(&self, text: &str) -> Vec<String> {
        self.lines.lock().iter().filter(|line| line.contains(text)).cloned().collect()
    }

    /// The first line that contains `text`, however long ago it was logged.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_line(&format!("{text:?} in the log"), |line| line.contains(text))
    }

    #[track_caller]
    pub fn wait_for_line(&self, what: &str, wanted: impl Fn(&str) -> bool) -> String {
        wait_for(what, || {
            let ended = self.reader.is_finished();
            let line = self.lines.lock().iter().find(|line| wanted(line)).cloned();
            assert!(line.is_some() || !ended, "{} ended while waiting for {what}", self.label);
            line
        })
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        assert_eq!(child.try_wait().unwrap(), None, "{} has already ended", self.label);
        kill_process(Pid::from_child(&child), signal).unwrap();
    }

    pub fn is_running(&self) -> bool {
        self.child.lock().try_wait().unwrap().is_none()
    }

    /// Waits for the process to end by itself, and for the last of its output.
    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        let status = wait_for("the process to end", || self.child.lock().try_wait().unwrap());
        eventually("the end of the output", || self.reader.is_finished());
        status
    }

    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let lines = self.lines.lock();
            let tail = &lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..];
            eprintln!("--- output of {} ({}) ---\n{}", self.label, self.pid(), tail.join("\n"));
        } else {
            // A thread that panics may not end the process or fail the test's own checks.
            let panics = self.log_lines("panicked at");
            assert!(panics.is_empty(), "{} panicked:\n{}", self.label, self.log());
        }
    }
}
