//! The control socket, over which commands ask the daemon.
//!
//! A client sends one line, a [`Request`], and reads JSON until the connection ends.

mod client;
mod socket;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use socket2::SockAddr;

pub(super) use client::send;
pub use client::{ask, ask_status};
pub(super) use socket::{Call, Control};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// The reply is a [`super::status::Status`].
    Status,
    /// Start the binary again, and hand over to it. The reply is a `Result` of the new process ID.
    Restart,
    /// The caller is a daemon that is to replace this one. See [`super::handover`].
    Replace,
}

impl Request {
    fn line(&self) -> String {
        match self {
            Self::Status => "status",
            Self::Restart => "restart",
            Self::Replace => "replace",
        }
        .to_owned()
    }

    fn parse(line: &str) -> Option<Self> {
        [Self::Status, Self::Restart, Self::Replace].into_iter().find(|it| it.line() == line)
    }
}

/// A socket's path may have about a hundred bytes. A longer one is reached through its directory.
fn with_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(directory), Some(name)) if SockAddr::unix(path).is_err() => {
            let directory = File::open(directory)?;
            act(&Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name))
        }
        _ => act(path),
    }
}
