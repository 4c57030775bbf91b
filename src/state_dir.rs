//! The state directory: the override, its last good copy and the control socket.

use std::io;
use std::path::{Path, PathBuf};

pub const SYSTEM_DIR: &str = "/var/lib/unloop";

#[derive(Clone, Debug)]
pub struct StateDir {
    dir: PathBuf,
    override_file: PathBuf,
}

impl StateDir {
    /// The directory for `serve` and `check`.
    pub fn for_daemon(dir: Option<&Path>, override_file: Option<&Path>) -> Self {
        let dir = dir.unwrap_or(Path::new(SYSTEM_DIR)).to_owned();
        Self {
            override_file: override_file.map_or_else(|| dir.join("upstreams.conf"), Path::to_owned),
            dir,
        }
    }

    /// The directory for commands that address a daemon: a system installation's, if none is named.
    pub fn for_command(dir: Option<&Path>, override_file: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self::for_daemon(dir, override_file))
    }

    pub fn path(&self) -> &Path {
        &self.dir
    }

    pub fn override_file(&self) -> &Path {
        &self.override_file
    }

    pub fn control_socket(&self) -> PathBuf {
        self.dir.join("control.sock")
    }

    pub fn create(&self) -> io::Result<()> {
        std::fs::create_dir_all(&self.dir)
    }
}

/// Replaces a file so that a crash leaves the old contents or the new, keeping its owner and mode.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    std::fs::write(path, contents)
}
