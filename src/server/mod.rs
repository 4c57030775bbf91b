//! The daemon: process life, listeners and workers.
//!
//! The thread that calls [`run`] becomes the control thread. It loads configurations, follows files
//! and serves HTTP and the control socket. Queries never pass through it.

mod admin;
pub mod caches;
mod connections;
pub mod control;
mod daemon;
mod handover;
mod heap;
#[cfg_attr(not(feature = "kernel-cache"), path = "kernel_cache/absent.rs")]
mod kernel_cache;
mod listen;
mod loader;
pub mod node_cache;
mod process;
pub mod query;
mod signals;
pub mod status;
mod status_report;
mod systemd;
pub mod top;
mod worker;

use std::num::NonZeroUsize;
use std::path::PathBuf;

pub use daemon::{REPLACE_VARIABLE, RESTART_TIMEOUT};
pub use listen::PortSharing;
pub use loader::{Origin, builtin, check};

use crate::support::log;
use crate::support::state_dir::StateDir;
use crate::sys;
use crate::upstream::sources::override_file::FollowCluster;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How to run.
pub struct ServeOptions {
    pub origin: Origin,
    pub state: StateDir,
    /// `None` for one on each core that the process may use.
    pub workers: Option<NonZeroUsize>,
    pub keep_last_good: bool,
    /// Whether to take over from a daemon that runs with the same state directory.
    pub replace: bool,
    /// Whether stale answers are kept in the state directory.
    pub cache_file: bool,
    /// The cluster whose override lies under the override file.
    pub cluster: Option<FollowCluster>,
    pub sharing: PortSharing,
    pub pid_file: Option<PathBuf>,
    /// Whether to leave out the start-up banner.
    pub quiet: bool,
}

/// Serves until a signal says to stop.
pub fn run(options: ServeOptions) -> anyhow::Result<()> {
    // Before any descriptor of our own is opened, which could get one of their numbers.
    let passed = sys::take_passed_descriptors();
    process::use_permitted_capabilities();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(daemon::run(options, passed));
    // A load that is under way must not hold up the exit.
    runtime.shutdown_background();
    log::flush();
    outcome
}

/// The two lines that `-version` prints, in CoreDNS's form.
pub fn version_lines() -> [String; 2] {
    use std::env::consts::{ARCH, OS};
    [
        format!("unloop-{VERSION}"),
        format!("{OS}/{ARCH}, rust, runs Corefiles as CoreDNS-1.14.7 does"),
    ]
}
