//! `unloop restart`.

use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};

use super::StateArgs;
use super::output::print;
use crate::server::RESTART_TIMEOUT;
use crate::server::control::{self, Request};
use crate::support::log::OneLine;

pub(super) fn run(state: &StateArgs) -> anyhow::Result<ExitCode> {
    let state = state.for_command()?;
    let no_daemon = || super::status::no_daemon(&state);
    let status = control::ask_status(&state)?.with_context(no_daemon)?;
    ensure!(
        status.can_hand_over,
        "the daemon is too old to hand over: stop it, and start it again"
    );
    let outcome: Result<u32, String> =
        control::ask(&state, &Request::Restart, RESTART_TIMEOUT)?.with_context(no_daemon)?;
    let pid =
        outcome.map_err(|why| anyhow!("{}\nThe old daemon goes on serving.", OneLine(why)))?;
    print(format!("Process {pid} has taken over from process {}.\n", status.pid))?;
    Ok(ExitCode::SUCCESS)
}
