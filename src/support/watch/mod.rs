//! Reading files and following them as they change.

mod hints;
mod poller;
mod read;
mod tracker;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Release};

use tokio::sync::Notify;

pub use poller::Poller;
use poller::Subscription;
pub use read::{READ_FLAGS, may_pass, read, read_open, read_small};

/// Notices when any of a set of files appears, disappears or gets other contents.
///
/// It also reports a file that was rewritten with the same contents, because a reader may have seen
/// it halfway. All watchers share one thread, so each costs next to nothing.
pub struct Watcher {
    poller: Poller,
    signal: Arc<Notify>,
    subscriptions: HashMap<PathBuf, Arc<Subscription>>,
}

impl Watcher {
    pub fn new(poller: &Poller) -> Self {
        Self { poller: poller.clone(), signal: Arc::default(), subscriptions: HashMap::new() }
    }

    /// Replaces the set of files. Read a new file after this call, so that no change is missed.
    pub fn follow(&mut self, paths: &[PathBuf]) {
        let subscribe = |path: &PathBuf| {
            let known = self.subscriptions.get(path).cloned();
            (path.clone(), known.unwrap_or_else(|| self.poller.subscribe(path, &self.signal)))
        };
        self.subscriptions = paths.iter().map(subscribe).collect();
    }

    /// Follows one more file. Read it after this call.
    pub fn add(&mut self, path: &Path) {
        let subscribe = || self.poller.subscribe(path, &self.signal);
        self.subscriptions.entry(path.to_owned()).or_insert_with(subscribe);
    }

    /// The files that were followed at the last call, and have not been reported since. Reading one
    /// of those again could catch it halfway through an edit.
    pub fn unchanged(&mut self) -> HashSet<PathBuf> {
        let quiet = self.subscriptions.iter().filter(|(_, it)| !it.has_changed.swap(false, AcqRel));
        quiet.map(|(path, _)| path.clone()).collect()
    }

    /// Marks every file as changed, but for those that look half written.
    pub fn mark_all_changed(&mut self) {
        for (path, subscription) in &self.subscriptions {
            if self.poller.is_finished(path) {
                subscription.has_changed.store(true, Release);
            }
        }
    }

    /// Waits for a change. It can be cancelled without losing one.
    pub async fn changed(&mut self) {
        self.signal.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;

    async fn expect_change(watcher: &mut Watcher) {
        tokio::time::timeout(Duration::from_secs(20), watcher.changed()).await.unwrap();
    }

    #[tokio::test]
    async fn a_file_outlives_one_of_its_watchers() {
        let dir = tempfile::tempdir().unwrap();
        let paths = [dir.path().join("not/yet/there")];
        let poller = Poller::start();
        let (mut leaving, mut staying) = (Watcher::new(&poller), Watcher::new(&poller));
        leaving.follow(&paths);
        staying.follow(&paths);

        fs::create_dir_all(paths[0].parent().unwrap()).unwrap();
        fs::write(&paths[0], "one\n").unwrap();
        expect_change(&mut leaving).await;
        expect_change(&mut staying).await;

        drop(leaving);
        fs::write(&paths[0], "two\n").unwrap();
        expect_change(&mut staying).await;
    }

    #[tokio::test]
    async fn a_change_of_one_file_leaves_another_unchanged() {
        let dir = tempfile::tempdir().unwrap();
        let paths = ["edited", "untouched"].map(|name| dir.path().join(name));
        let mut watcher = Watcher::new(&Poller::start());
        watcher.follow(&paths);
        assert_eq!(watcher.unchanged(), [].into());

        fs::write(&paths[0], "one\n").unwrap();
        expect_change(&mut watcher).await;
        watcher.follow(&paths);
        assert_eq!(watcher.unchanged(), [paths[1].clone()].into());
    }

    #[tokio::test]
    async fn a_file_too_large_to_compare_is_still_followed() {
        let dir = tempfile::tempdir().unwrap();
        let paths = [dir.path().join("large")];
        fs::write(&paths[0], vec![b'a'; 1 << 20]).unwrap();
        let mut watcher = Watcher::new(&Poller::start());
        watcher.follow(&paths);
        fs::write(&paths[0], vec![b'b'; 2 << 20]).unwrap();
        expect_change(&mut watcher).await;
    }

    #[test]
    fn only_regular_files_within_the_limit_are_read() {
        let dir = tempfile::tempdir().unwrap();
        let (file, pipe) = (dir.path().join("file"), dir.path().join("pipe"));
        fs::write(&file, "1234").unwrap();
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let refusal = |path: &Path| read(path, 3).unwrap_err().to_string();

        assert_eq!(read(&file, 4).unwrap(), b"1234");
        assert_eq!(read("/dev/null".as_ref(), 4).unwrap(), b"");
        assert_eq!(refusal(&file), "it is over the limit of 3 bytes");
        assert_eq!(refusal(dir.path()), "it is a directory");
        assert_eq!(refusal(&pipe), "it is not a regular file");
        assert_eq!(refusal("/dev/zero".as_ref()), "it is not a regular file");
    }
}
