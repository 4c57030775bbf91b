//! CoreDNS's signals. Here HUP reloads too.

use std::io;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};

use super::process::PidFile;
use crate::support::log;
use crate::support::task::Task;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// TERM: pending queries are answered first.
    Drain,
    /// INT.
    Promptly,
}

#[derive(Clone)]
pub struct Signals {
    stop: watch::Receiver<Option<Stop>>,
    reload: Arc<Notify>,
    restart: Arc<Notify>,
    _listening: Arc<Task>,
}

impl Signals {
    pub fn listen(pid_file: PidFile) -> io::Result<Self> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut quit = signal(SignalKind::quit())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        let mut user_1 = signal(SignalKind::user_defined1())?;
        let mut user_2 = signal(SignalKind::user_defined2())?;
        // A write beyond `ulimit -f` then fails as on a full disk, instead of ending the process.
        // The handler stays installed after this value is dropped.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let (stopping, stop) = watch::channel(None);
        let (reload, restart): (Arc<Notify>, Arc<Notify>) = Default::default();
        let (reloading, restarting) = (reload.clone(), restart.clone());
        let listening = Task::spawn(async move {
            let exit = |code, why| {
                log::info!("{why}");
                pid_file.remove();
                log::flush();
                std::process::exit(code)
            };
            loop {
                tokio::select! {
                    _ = terminate.recv() => {
                        log::info!("SIGTERM: Shutting down servers then terminating");
                        stopping.send_modify(|stop| _ = stop.get_or_insert(Stop::Drain));
                    }
                    _ = interrupt.recv() => {
                        if stopping.send_replace(Some(Stop::Promptly)) == Some(Stop::Promptly) {
                            exit(2, "SIGINT: Force quit");
                        }
                        log::info!("SIGINT: Shutting down");
                    }
                    _ = quit.recv() => exit(0, "SIGQUIT: Quitting process immediately"),
                    _ = hang_up.recv() => reloading.notify_one(),
                    _ = user_1.recv() => reloading.notify_one(),
                    _ = user_2.recv() => restarting.notify_one(),
                }
            }
        });
        Ok(Self { stop, reload, restart, _listening: Arc::new(listening) })
    }

    pub async fn stopped(&self) -> Stop {
        let stop = self.stop.clone().wait_for(Option::is_some).await.map(|stop| *stop);
        stop.ok().flatten().unwrap_or(Stop::Drain)
    }

    pub async fn restart_asked(&self) {
        self.restart.notified().await;
    }

    /// Signals that come during a reload cause one more reload.
    pub async fn reload_asked(&self) {
        self.reload.notified().await;
    }
}
