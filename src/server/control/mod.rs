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

use serde_json::json;
use socket2::SockAddr;

pub use client::{ask, ask_status, send};
pub(super) use socket::{Call, Control};

use super::caches::Selection;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// The reply is a [`super::status::Status`].
    Status,
    /// Start the binary again, and hand over to it. The reply is a `Result` of the new process ID.
    Restart,
    /// The caller is a daemon that is to replace this one. See [`super::handover`].
    Replace,
    /// The reply is a [`crate::cache::snapshot`], for a successor.
    CacheSnapshot,
    /// The reply is a [`super::caches::listing`].
    CacheList(Selection),
    /// The reply is a [`super::caches::Flushed`].
    CacheFlush(Selection),
    /// Read the override file now. The reply is the status, once the file is in force or refused.
    ReadOverride,
}

impl Request {
    fn line(&self) -> String {
        match self {
            Self::Status => "status",
            Self::Restart => "restart",
            Self::Replace => "replace",
            Self::CacheSnapshot => "cache-snapshot",
            Self::CacheList(selection) => return format!("cache-list {}", json!(selection)),
            Self::CacheFlush(selection) => return format!("cache-flush {}", json!(selection)),
            Self::ReadOverride => "read-override",
        }
        .to_owned()
    }

    fn parse(line: &str) -> Option<Self> {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("status", "") => Some(Self::Status),
            ("restart", "") => Some(Self::Restart),
            ("replace", "") => Some(Self::Replace),
            ("cache-snapshot", "") => Some(Self::CacheSnapshot),
            ("cache-list", json) => serde_json::from_str(json).ok().map(Self::CacheList),
            ("cache-flush", json) => serde_json::from_str(json).ok().map(Self::CacheFlush),
            ("read-override", "") => Some(Self::ReadOverride),
            _ => None,
        }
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
