//! Stopping without leaving a query unanswered, or the port unserved for long.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Daemon;
use crate::server::signals::Stop;
use crate::server::systemd::{self, Phase};
use crate::server::worker::Release;
use crate::support::log;

/// After TERM, how long we go on serving while we wait for a moment with no pending query.
const TERM_LIMIT: Duration = Duration::from_millis(1500);
/// How long the last queries get once we no longer read, as new ones then wait or are lost.
const LAST_QUERIES_LIMIT: Duration = Duration::from_millis(100);
/// The same while another daemon serves the sockets.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(10);
/// For replies to be written to their connections.
const FLUSH_LIMIT: Duration = Duration::from_millis(20);
/// A worker that is stuck must not prevent the exit.
const WORKER_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Exit {
    Signal(Stop),
    /// A successor serves our sockets.
    Replaced,
    Failed,
}

impl Daemon {
    pub(super) async fn stop(mut self, exit: Exit) {
        if let Some(node_cache) = &self.node_cache {
            node_cache.withdraw().await;
        }
        let limit = match exit {
            Exit::Signal(stop) => {
                self.serve_until_quiet(stop).await;
                LAST_QUERIES_LIMIT
            }
            Exit::Replaced => HAND_OVER_LIMIT,
            Exit::Failed => LAST_QUERIES_LIMIT,
        };
        let _ = timeout(LAST_QUERIES_LIMIT, self.kernel_cache.stop()).await;
        let is_shared = self.is_handing_over || systemd::is_our_supervisor();
        self.listeners.release(if is_shared { Release::Leave } else { Release::Close });
        self.endpoints.close();
        self.control.close();
        self.caches.close();
        if timeout(limit, self.pool.until_idle()).await.is_err() {
            // A client that gets SERVFAIL asks again at once. One that gets nothing waits seconds.
            self.pool.give_up(Duration::ZERO);
            let _ = timeout(FLUSH_LIMIT, self.pool.until_idle()).await;
        }
        // Plugins flush their logs on drop, so wait until the workers have dropped them.
        let _ = timeout(WORKER_LIMIT, self.pool.barrier()).await;
        self.pid_file.remove();
    }

    async fn serve_until_quiet(&mut self, stop: Stop) {
        Phase::Stopping.announce();
        self.endpoints.begin_shutdown();
        let lameduck: Duration =
            self.loaded.config.settings().map(|settings| settings.lameduck).sum();
        if !lameduck.is_zero() {
            log::info!("plugin/health: Going into lameduck mode for {lameduck:?}");
            self.serve_control(sleep(lameduck)).await;
        }
        if !self.is_handing_over {
            self.serve_control(self.caches.save()).await;
        }
        if stop == Stop::Drain {
            let pool = self.pool.clone();
            let _ = self.serve_control(timeout(TERM_LIMIT, pool.until_answered())).await;
            // Stuck queries must not prolong the time for which we no longer read.
            pool.give_up(TERM_LIMIT / 2);
        }
    }
}
