//! `unloop grant-state-dir`, for the DaemonSet's init container: the image has no `chown`.

use std::os::unix::fs::{MetadataExt, chown};
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::StateArgs;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The ID of the user that the daemon runs as
    user: u32,
}

pub(super) fn run(Arguments { user }: Arguments, state: &StateArgs) -> anyhow::Result<ExitCode> {
    let state = state.for_daemon();
    let (path, name) = (state.path(), state.path().display());
    let owner = path.metadata().with_context(|| format!("cannot read {name}"))?.uid();
    ensure!(
        owner == 0 || owner == user,
        "{name} belongs to user {owner}, whose daemon may be using it. If none is: chown -R {user} {name}"
    );
    chown(path, Some(user), None).with_context(|| format!("cannot give {name} to user {user}"))?;
    Ok(ExitCode::SUCCESS)
}
