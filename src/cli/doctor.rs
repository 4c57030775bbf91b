//! `unloop doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{StateArgs, output};
use crate::ops::doctor::{self, Options};
use crate::ops::host::Root;
use crate::support::state_dir::{SYSTEM_DIR, StateDir};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Read the host's files under this directory
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: Arguments, state: &StateArgs) -> anyhow::Result<ExitCode> {
    let root = Root::new(arguments.root.as_deref())?;
    // Under `--root`, use that tree's state directory, not that of this machine's daemon.
    let state_dir = match &state.state_dir {
        None if !root.is_live() => Some(root.locate(SYSTEM_DIR)?),
        named => named.clone(),
    };
    let state = StateDir::for_command(state_dir.as_deref(), state.override_file.as_deref());
    let report = doctor::examine(root, state, arguments.options);
    if arguments.json {
        output::print_json(&report)?;
    } else {
        output::print(&report)?;
    }
    Ok(if report.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
