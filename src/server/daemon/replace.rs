//! Giving way to a successor: one that asks, or the binary started again.

use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::spawned::Spawned;
use super::{Daemon, POLL};
use crate::server::control::{Call, Request};
use crate::server::handover::{self, Successor};
use crate::server::systemd;
use crate::support::log;

/// Has the effect of `--replace`, whichever form the arguments have.
pub const REPLACE_VARIABLE: &str = "UNLOOP_REPLACE";
/// The longest that a restart takes: the wait for the successor to ask, and then to serve.
pub const RESTART_TIMEOUT: Duration = handover::TIMEOUT.saturating_mul(2);

impl Daemon {
    /// Says whether a successor has taken over.
    pub(super) async fn on_hand_over_call(
        &mut self,
        call: Call,
        calls: &mut UnboundedReceiver<Call>,
    ) -> bool {
        if call.request == Request::Restart {
            let outcome = self.restart(calls).await.map_err(|error| format!("{error:#}"));
            call.reply(&outcome).await;
            return outcome.is_ok();
        }
        // systemd would take our exit for the service's, and start a second daemon.
        if systemd::is_our_supervisor() {
            Successor(call).refuse("systemd runs it: use `unloop restart`").await;
            return false;
        }
        self.hand_over(Successor(call)).await.inspect_err(log_failure).is_ok()
    }

    /// Runs the binary again with the same arguments, and hands over to it. Returns its process ID.
    pub(super) async fn restart(&mut self, calls: &mut UnboundedReceiver<Call>) -> Result<u32> {
        log::info!("Restarting");
        let mut child = self.spawn_successor().inspect_err(log_failure)?;
        let asking = timeout(handover::TIMEOUT, until_it_asks(&mut child, calls));
        let outcome = match self.serve_control(asking).await {
            Ok(Ok(successor)) => self.hand_over(successor).await,
            Ok(Err(error)) => Err(error),
            Err(_) => Err(anyhow!("the new daemon did not load within {:?}", handover::TIMEOUT)),
        };
        if outcome.is_err() {
            // It has a moment to log why it failed.
            let _ = self.serve_control(timeout(100 * POLL, child.until_exit())).await;
            child.kill();
        }
        outcome.inspect_err(log_failure)
    }

    fn spawn_successor(&mut self) -> Result<Spawned> {
        ensure!(std::process::id() != 1, "this is process 1, whose exit would end its container");
        ensure!(self.loader.origin.can_be_read_again(), "the Corefile came through a pipe");
        self.control.open();
        ensure!(
            self.control.is_ours(),
            "there is no control socket in {}",
            self.state.path().display()
        );
        // By the name that it was called with, as that may be a link to the newest version.
        let mut arguments = env::args_os();
        let program = arguments.next().context("the program has no name")?;
        let mut command = Command::new(&program);
        command
            .args(arguments)
            .env(REPLACE_VARIABLE, "true")
            // systemd's watchdog is for whichever process is the main one.
            .env_remove("WATCHDOG_PID");
        Spawned::start(&mut command).with_context(|| format!("cannot run {}", program.display()))
    }

    /// Returns the successor's process ID.
    async fn hand_over(&mut self, mut successor: Successor) -> Result<u32> {
        self.is_handing_over = true;
        let steps = async {
            let sockets = self.descriptors();
            timeout(handover::TIMEOUT, successor.send(&sockets))
                .await?
                .context("cannot send the sockets")?;
            self.serve_control(successor.until_serving()).await?;
            let pid = successor.pid().unwrap_or_default();
            systemd::set_main_pid(pid);
            successor.confirm().await.inspect_err(|_| systemd::set_main_pid(std::process::id()))?;
            log::info!("Handed over to process {pid}; finishing pending queries");
            Ok(pid)
        };
        let outcome = steps.await;
        if outcome.is_err() {
            // The successor may have taken both.
            self.control.open();
            let _ = self.pid_file.write();
            self.is_handing_over = false;
        }
        outcome
    }
}

fn log_failure(error: &anyhow::Error) {
    log::error!("the hand-over failed, so this daemon goes on serving: {error:#}");
}

/// Other callers are hung up on meanwhile.
async fn until_it_asks(
    child: &mut Spawned,
    calls: &mut UnboundedReceiver<Call>,
) -> Result<Successor> {
    loop {
        tokio::select! {
            status = child.until_exit() => anyhow::bail!("the new daemon ended ({})", status?),
            Some(call) = calls.recv() => match Successor(call) {
                successor if successor.pid().is_some_and(|pid| child.has_pid(pid)) => {
                    return Ok(successor);
                }
                Successor(call) if call.request == Request::Restart => {
                    tokio::spawn(call.reply(&Err::<u32, _>("a restart is under way")));
                }
                _ => {}
            },
        }
    }
}
