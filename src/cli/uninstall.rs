//! `unloop uninstall`.

use std::process::ExitCode;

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

pub(super) fn run(Arguments { common, now }: Arguments) -> anyhow::Result<ExitCode> {
    common.plan_and_apply(|dest| plan_removal(dest, common.target, now))
}
