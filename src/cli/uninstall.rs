//! `unloop uninstall`.

use std::process::ExitCode;

use super::StateArgs;
use super::install::Common;
use crate::ops::install::plan_removal;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    common: Common,
    /// On a cluster's node, also remove the service, which running pods may still point at
    #[arg(long)]
    now: bool,
}

pub(super) fn run(arguments: Arguments, _state: &StateArgs) -> anyhow::Result<ExitCode> {
    let Arguments { common, now } = arguments;
    common.carry_out(|site| plan_removal(site, common.target, now))
}
