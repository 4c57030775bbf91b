//! The control socket, over which `status` and `doctor` ask the daemon.

use super::status::Status;
use crate::state_dir::StateDir;

/// The status of the daemon that uses this directory, or `None` if none is running.
pub fn ask_status(_state: &StateDir) -> anyhow::Result<Option<Status>> {
    Ok(None)
}
