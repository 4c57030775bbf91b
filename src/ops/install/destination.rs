//! The host that is being changed.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, bail, ensure};

use crate::ops::host::Root;

/// Exists only while systemd is the init system: see sd_booted(3).
const SYSTEMD_RUNTIME_DIR: &str = "/run/systemd/system";

#[derive(Clone)]
pub struct Destination {
    pub(super) root: Root,
    /// Whether services are also started and queried. Under `--root`, only files are written.
    pub(super) is_live: bool,
}

impl Destination {
    /// The files under `dir`, or else this running host.
    pub fn new(dir: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self { root: Root::new(dir)?, is_live: dir.is_none() })
    }

    /// Checks that the host can be changed, and locks out other runs until the result is dropped.
    pub fn lock(&self) -> anyhow::Result<File> {
        if self.is_live {
            ensure!(
                rustix::process::geteuid().is_root(),
                "this changes the host: run it with sudo, or look first with --dry-run"
            );
            ensure!(
                self.root.exists(SYSTEMD_RUNTIME_DIR),
                "systemd is not running here; `--root /` writes the files without starting anything"
            );
        }
        // Lock a directory, because a lock file would have to be removed afterwards.
        let dir = if self.root.exists("/etc") { "/etc" } else { "/" };
        let lock = self.root.locate(dir).and_then(File::open);
        let lock = lock.with_context(|| format!("cannot open {dir}"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another install or uninstall is under way"),
            // Some network file systems cannot lock a directory.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(lock),
        }
    }
}
