//! The end of the control socket that commands use.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::{Request, TIMEOUT, with_short_path};
use crate::server::status::Status;
use crate::support::state_dir::StateDir;

const MAX_REPLY: u64 = 256 << 20;

/// The status of the daemon that uses this directory, or `None` if none is running.
pub fn ask_status(state: &StateDir) -> Result<Option<Status>> {
    ask(state, &Request::Status, TIMEOUT)
}

/// The daemon's reply, or `None` if none is running.
pub fn ask<T: DeserializeOwned>(
    state: &StateDir,
    request: &Request,
    timeout: Duration,
) -> Result<Option<T>> {
    let Some(stream) = send(state, request, timeout)? else { return Ok(None) };
    let mut reply = Vec::new();
    stream.take(MAX_REPLY).read_to_end(&mut reply).with_context(|| no_answer(state))?;
    serde_json::from_slice(&reply).map(Some).context("the daemon's reply cannot be read")
}

/// Sends a request, and returns the connection. `timeout` applies to each read from it.
pub fn send(state: &StateDir, request: &Request, timeout: Duration) -> Result<Option<UnixStream>> {
    let path = state.control_socket();
    let mut stream = match with_short_path(&path, |path| UnixStream::connect(path)) {
        Ok(stream) => stream,
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => return Ok(None),
            ErrorKind::PermissionDenied => {
                anyhow::bail!("{} is another user's: use sudo", path.display())
            }
            _ => {
                return Err(error).with_context(|| format!("cannot connect to {}", path.display()));
            }
        },
    };
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all((request.line() + "\n").as_bytes()).with_context(|| no_answer(state))?;
    Ok(Some(stream))
}

fn no_answer(state: &StateDir) -> String {
    format!("the daemon at {} does not answer", state.control_socket().display())
}
