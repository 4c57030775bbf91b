//! `unloop follow-resolved`, which unloop-resolved.service runs.

use std::process::ExitCode;

use super::output::print_stderr;
pub(super) use crate::ops::install::resolved::FollowOptions as Arguments;
use crate::ops::install::resolved::follow;

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    follow(arguments, |error| print_stderr(format!("warning: {error}")))?;
    Ok(ExitCode::SUCCESS)
}
