//! `unloop uninstall`.

use std::process::ExitCode;

use super::install::Common;
use crate::ops::install::{ServiceRemoval, plan_removal};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    common: Common,
    /// On a cluster's node, also remove the service, unless running pods still ask it
    #[arg(long)]
    now: bool,
    /// With --now, remove the service even if running pods then lose their DNS
    #[arg(long, requires = "now")]
    force: bool,
}

pub(super) fn run(Arguments { common, now, force }: Arguments) -> anyhow::Result<ExitCode> {
    let when = match (now, force) {
        (false, _) => ServiceRemoval::Later,
        (true, false) => ServiceRemoval::Now,
        (true, true) => ServiceRemoval::Forced,
    };
    common.plan_and_apply(|dest| plan_removal(dest, common.target, when))
}
