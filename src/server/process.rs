//! Resource limits, the pid file, the panic hook and notifications to systemd.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;

use super::worker::WorkerPool;
use crate::support::log;
use crate::support::metrics::{Counter, Family, Registry};
use crate::support::task::Task;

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

/// Workers outlive a panic, so it must be seen in the log and the metrics.
pub fn report_panics(metrics: &Registry) {
    let panics = PANICS.with(metrics, &[]);
    panics.add(0);
    std::panic::set_hook(Box::new(move |panic| {
        panics.inc();
        log::error!("this is a bug in unloop, please report it: {panic}");
    }));
}

pub struct PidFile {
    path: Option<PathBuf>,
    is_written: AtomicBool,
}

impl PidFile {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, is_written: AtomicBool::new(false) }
    }

    pub fn write(&self) -> anyhow::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        fs::write(path, format!("{}\n", std::process::id()))
            .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o644)))
            .with_context(|| format!("cannot write the pid file {}", path.display()))?;
        self.is_written.store(true, Relaxed);
        Ok(())
    }

    pub fn remove(&self) {
        if let Some(path) = self.path.as_ref().filter(|_| self.is_written.swap(false, Relaxed)) {
            let _ = fs::remove_file(path);
        }
    }
}

/// What systemd is told. Outside systemd, announcing does nothing.
pub enum Phase {
    Ready,
    Reloading,
    Stopping,
}

impl Phase {
    pub fn announce(self) {
        let states = match self {
            Self::Ready => vec![NotifyState::Ready],
            Self::Stopping => vec![NotifyState::Stopping],
            Self::Reloading => [NotifyState::Reloading]
                .into_iter()
                .chain(NotifyState::monotonic_usec_now())
                .collect(),
        };
        let _ = sd_notify::notify(&states);
    }
}

/// Feeds systemd's watchdog for as long as this thread and every worker are responsive.
pub fn feed_watchdog(pool: &WorkerPool) -> Task {
    let Some(period) = sd_notify::watchdog_enabled() else { return Task::default() };
    let pool = pool.clone();
    Task::spawn(async move {
        while pool.barrier().await {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            tokio::time::sleep(period / 3).await;
        }
    })
}
