//! `unloop reserve`.

use std::process::ExitCode;

use super::StateArgs;

#[derive(clap::Args)]
pub(super) struct Arguments {}

pub(super) fn run(_arguments: Arguments, _state: &StateArgs) -> anyhow::Result<ExitCode> {
    anyhow::bail!("not supported yet")
}
