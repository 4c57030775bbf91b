//! Reading files and following them as they change.

mod hints;
mod poller;
mod read;
mod tracker;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Notify;

use poller::Subscription;
pub use read::{READ_FLAGS, read, read_open};

/// Notices when any of a set of files appears, disappears or gets other contents.
///
/// It also reports a file that was rewritten with the same contents, because a reader may have seen
/// it halfway. All watchers share one thread, so each costs next to nothing.
#[derive(Default)]
pub struct Watcher {
    signal: Arc<Notify>,
    subscriptions: Vec<Arc<Subscription>>,
}

impl Watcher {
    /// Replaces the set of files. Read a new file after this call, so that no change is missed.
    pub fn follow(&mut self, paths: &[PathBuf]) {
        self.subscriptions =
            paths.iter().map(|path| poller::subscribe(path, &self.signal)).collect();
    }

    /// Waits for a change. It can be cancelled without losing one.
    pub async fn changed(&mut self) {
        self.signal.notified().await;
    }
}
