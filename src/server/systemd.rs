//! Notifications to systemd, and the sockets that it holds for us across restarts.

use std::os::fd::BorrowedFd;

use sd_notify::NotifyState;

use super::worker::WorkerPool;
use crate::support::task::Task;

/// The name of our sockets in systemd's descriptor store. The unit removes them by this name.
const STORE_NAME: &str = "listeners";
const SOCKETS_PER_MESSAGE: usize = 64;

pub fn is_our_supervisor() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// Replaces the sockets that systemd holds, and will pass to our next start.
pub fn store(sockets: &[BorrowedFd<'_>]) {
    let name = || NotifyState::FdName(STORE_NAME);
    let _ = sd_notify::notify(&[NotifyState::FdStoreRemove, name()]);
    for some in sockets.chunks(SOCKETS_PER_MESSAGE) {
        let states = [NotifyState::FdStore, name(), NotifyState::Custom("FDPOLL=0")];
        let _ = sd_notify::notify_with_fds(&states, some);
    }
}

/// Says which process the service now is.
pub fn set_main_pid(pid: u32) {
    let _ = sd_notify::notify(&[NotifyState::MainPid(pid)]);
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
