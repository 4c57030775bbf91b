//! The process that a daemon starts in order to hand over to it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, getpgid, kill_process_group, test_kill_process_group};
use tokio::time::sleep;

use super::POLL;
use crate::server::systemd;
use crate::sys;

pub(super) enum Spawned {
    Child(Child),
    /// A child of systemd, alone in this process group. If systemd's main process was not its child
    /// when it was named, systemd does not wait for it to stop, and follows TERM with KILL at once.
    Adopted(Pid),
}

impl Spawned {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        if !systemd::is_our_supervisor() {
            return command.spawn().map(Self::Child);
        }
        sys::run_as_orphan(command.process_group(0));
        let mut parent = command.spawn()?;
        parent.wait()?;
        Ok(Self::Adopted(Pid::from_child(&parent)))
    }

    pub fn has_pid(&self, pid: u32) -> bool {
        match self {
            Self::Child(child) => child.id() == pid,
            Self::Adopted(group) => {
                let pid = pid.try_into().ok().and_then(Pid::from_raw);
                pid.is_some() && getpgid(pid) == Ok(*group)
            }
        }
    }

    /// Waits for it to end, and says how it did.
    pub async fn until_exit(&mut self) -> io::Result<String> {
        loop {
            let outcome = match self {
                Self::Child(child) => child.try_wait()?.map(|status| status.to_string()),
                Self::Adopted(group) => test_kill_process_group(*group)
                    .is_err()
                    .then(|| "its status is unknown".to_owned()),
            };
            match outcome {
                Some(outcome) => return Ok(outcome),
                None => sleep(POLL).await,
            }
        }
    }

    pub fn kill(self) {
        match self {
            Self::Child(mut child) => {
                let _ = child.kill();
                tokio::task::spawn_blocking(move || child.wait());
            }
            Self::Adopted(group) => _ = kill_process_group(group, Signal::KILL),
        }
    }
}
