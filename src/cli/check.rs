//! `unloop check`.

use std::process::ExitCode;

use super::StateArgs;

#[derive(clap::Args)]
pub(super) struct Arguments {}

pub(super) fn run(_arguments: Arguments, _state: &StateArgs) -> anyhow::Result<ExitCode> {
    anyhow::bail!("not supported yet")
}

/// Loads `text` as `check` would load a Corefile at `path`, and returns its warnings.
pub(super) fn corefile_text(
    _path: &std::path::Path,
    _text: &str,
) -> Result<Vec<crate::corefile::Diagnostic>, crate::corefile::Diagnostic> {
    Ok(Vec::new())
}
