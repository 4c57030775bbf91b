//! Resource limits, capabilities, the panic hook and the pid file.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySets, capabilities, set_capabilities};

use crate::support::metrics::{Counter, Family, Registry};
use crate::support::{log, watch};

/// Far more than every limit of ours adds up to.
const ENOUGH_DESCRIPTORS: u64 = 1 << 16;

static PANICS: Family<Counter> =
    Family::counter("coredns_panics_total", "Panics recovered from.", &[]);

/// Raises the soft limit on descriptors, and says what it is now.
pub fn raise_descriptor_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(ENOUGH_DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(ENOUGH_DESCRIPTORS) as usize
}

/// The image's binary has its capabilities as permitted ones only. The kernel would refuse to run
/// one with effective capabilities in a container that lacks any of them. Threads that start after
/// this inherit them.
pub fn use_permitted_capabilities() {
    if let Ok(sets) = capabilities(None)
        && sets.effective != sets.permitted
    {
        let _ = set_capabilities(None, CapabilitySets { effective: sets.permitted, ..sets });
    }
}

/// Workers outlive a panic, so it must be seen in the log and the metrics.
pub fn report_panics(metrics: &Registry) {
    let panics = PANICS.with(metrics, &[]);
    panics.add(0);
    std::panic::set_hook(Box::new(move |panic| {
        panics.inc();
        log::error!("this is a bug in unloop, please report it: {panic}");
    }));
}

#[derive(Clone)]
pub struct PidFile(pub Option<PathBuf>);

impl PidFile {
    pub fn write(&self) -> anyhow::Result<()> {
        let Some(path) = &self.0 else { return Ok(()) };
        fs::write(path, Self::contents())
            .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o644)))
            .with_context(|| format!("cannot write the pid file {}", path.display()))
    }

    /// Leaves a file that names another process, such as our successor.
    pub fn remove(&self) {
        let Some(path) = &self.0 else { return };
        if watch::read_small(path).is_ok_and(|found| found == Self::contents().as_bytes()) {
            let _ = fs::remove_file(path);
        }
    }

    fn contents() -> String {
        format!("{}\n", std::process::id())
    }
}
