//! Keeping a copy of a file in the state directory, without making anyone wait for a slow disk.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::StateDir;
use crate::support::atomic_file::write_atomically;
use crate::support::log;
use crate::support::task::Task;

/// How long `save` waits. A healthy disk has the copy by then, before the change takes effect.
const MAX_WAIT: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// A sequence number, from 1, and the contents to write.
type Version = (u64, Arc<[u8]>);

pub struct LastGoodCopy {
    wanted: watch::Sender<Version>,
    /// The number of the version that was last written, or that failed to be.
    tried: watch::Receiver<u64>,
    _writer: Task,
}

impl LastGoodCopy {
    /// `original` names the file in a warning.
    pub fn new(state: StateDir, path: PathBuf, original: &'static str) -> Self {
        let (wanted, versions) = watch::channel(Version::default());
        let (report, tried) = watch::channel(0);
        let writer = write_versions(state, path, original, versions, report);
        Self { wanted, tried, _writer: Task::spawn(writer) }
    }

    /// Waits briefly for the write. A slow write continues, and a failed one is retried.
    pub async fn save(&mut self, contents: impl Into<Arc<[u8]>>) {
        let number = self.wanted.borrow().0 + 1;
        self.wanted.send_replace((number, contents.into()));
        let _ = tokio::time::timeout(MAX_WAIT, self.tried.wait_for(|&tried| tried >= number)).await;
    }
}

async fn write_versions(
    state: StateDir,
    path: PathBuf,
    original: &'static str,
    mut versions: watch::Receiver<Version>,
    report: watch::Sender<u64>,
) {
    let mut is_failing = false;
    loop {
        tokio::select! {
            Ok(()) = versions.changed() => {}
            () = tokio::time::sleep(RETRY_INTERVAL), if is_failing => {}
            else => return,
        }
        let (number, contents) = versions.borrow_and_update().clone();
        let (state, file) = (state.clone(), path.clone());
        let writing =
            tokio::task::spawn_blocking(move || write_if_changed(&state, &file, &contents));
        let written = writing.await.unwrap_or_else(|panic| Err(io::Error::other(panic)));
        if let (Err(error), false) = (&written, is_failing) {
            log::warning!(
                "cannot write {}: {error}; if the {original} breaks, a restart will lose it",
                path.display()
            );
        }
        is_failing = written.is_err();
        report.send_replace(number);
    }
}

fn write_if_changed(state: &StateDir, path: &Path, contents: &[u8]) -> io::Result<()> {
    match crate::support::watch::read(path, contents.len() as u64) {
        Ok(known) if known == contents => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound && contents.is_empty() => Ok(()),
        _ => state.create().and_then(|()| write_atomically(path, contents)),
    }
}
