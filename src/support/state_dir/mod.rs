//! The state directory: the override, its last good copy and the control socket.

mod last_good;
mod node_cache;

use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, io};

use ring::digest::{SHA256, digest};
use rustix::fs::Access;
use rustix::process::geteuid;

pub use last_good::LastGoodCopy;

pub const SYSTEM_DIR: &str = "/var/lib/unloop";
const OVERRIDE_NAME: &str = "upstreams.conf";

#[derive(Clone, Debug)]
pub struct StateDir {
    dir: PathBuf,
    override_file: PathBuf,
    /// The state directory of the node's cache, for a command that addresses that daemon's pod.
    in_pod: Option<PathBuf>,
}

impl StateDir {
    /// The directory for `serve` and `check`.
    pub fn for_daemon(dir: Option<&Path>, override_file: Option<&Path>) -> Self {
        let dir = dir.map_or_else(own_dir, Path::to_owned);
        let override_file = override_file.map_or_else(|| dir.join(OVERRIDE_NAME), Path::to_owned);
        Self { dir, override_file, in_pod: None }
    }

    /// The directory for commands that address a daemon: the system's, if none is named.
    /// If that has no daemon, they address the node's cache.
    pub fn for_command(dir: Option<&Path>, override_file: Option<&Path>) -> anyhow::Result<Self> {
        let mut state = Self::on_host(dir, override_file)?;
        if dir.is_none() && UnixStream::connect(state.control_socket()).is_err() {
            state.in_pod = node_cache::state_dir();
        }
        Ok(state)
    }

    fn on_host(dir: Option<&Path>, override_file: Option<&Path>) -> anyhow::Result<Self> {
        let system = Path::new(SYSTEM_DIR);
        // systemd may make it a link into a directory that only root can enter.
        if dir.is_some() || system.symlink_metadata().is_err() {
            return Ok(Self::for_daemon(dir, override_file));
        }
        anyhow::ensure!(
            override_file.is_some() || rustix::fs::access(system, Access::EXEC_OK).is_ok(),
            "unloop is installed on this system, and you may not enter {SYSTEM_DIR}: \
             run this with sudo, or name another directory with --state-dir"
        );
        Ok(Self::for_daemon(Some(system), override_file))
    }

    pub fn path(&self) -> &Path {
        &self.dir
    }

    pub fn override_file(&self) -> &Path {
        &self.override_file
    }

    /// Each override file has a copy of its own, so that one file's copy never replaces another's.
    pub fn last_good_override(&self) -> PathBuf {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let file = absolute(&self.override_file);
        if file == absolute(&self.dir.join(OVERRIDE_NAME)) {
            return self.dir.join(format!("{OVERRIDE_NAME}.last-good"));
        }
        let hash = digest(&SHA256, file.as_os_str().as_bytes());
        let tag = data_encoding::HEXLOWER.encode(&hash.as_ref()[..8]);
        self.dir.join(format!("{OVERRIDE_NAME}.last-good-{tag}"))
    }

    pub fn last_good_cluster_override(&self) -> PathBuf {
        self.dir.join("cluster-override.last-good")
    }

    /// Whether the daemon that commands address is the node's cache, with files of its own.
    pub fn is_daemon_in_pod(&self) -> bool {
        self.in_pod.is_some()
    }

    pub fn cache_file(&self) -> PathBuf {
        self.dir.join("cache")
    }

    pub fn control_socket(&self) -> PathBuf {
        self.in_pod.as_ref().unwrap_or(&self.dir).join("control.sock")
    }

    /// Makes the directory unless it is there. Root makes it world-readable, because an
    /// unprivileged daemon reads what root writes in it.
    pub fn create(&self) -> io::Result<()> {
        self.dir.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let mode = if geteuid().is_root() { 0o755 } else { 0o700 };
        DirBuilder::new().recursive(true).mode(mode).create(&self.dir)
    }
}

/// The system's directory for root and for the account that owns it; otherwise the XDG one.
fn own_dir() -> PathBuf {
    let user = geteuid();
    let owns_system = Path::new(SYSTEM_DIR).metadata().is_ok_and(|dir| dir.uid() == user.as_raw());
    let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    match xdg.or_else(|| Some(env::home_dir()?.join(".local/state"))) {
        Some(base) if !user.is_root() && !owns_system => base.join("unloop"),
        _ => SYSTEM_DIR.into(),
    }
}
