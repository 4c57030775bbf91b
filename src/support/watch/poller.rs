//! The one thread that checks every followed file, so that a slow disk holds up nothing else.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Release};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::hints::{Hint, Hints};
use super::read::{may_pass, read};
use super::tracker::{FileState, Snapshot, Tracker, Writer};
use crate::support::log;

/// The backstop for changes that raise no event, as on a bind mount or a network file system.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The pause after each check. It sets the pace while a file settles or events pour in.
const PAUSE: Duration = Duration::from_millis(15);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(60);
const MAX_QUEUED_HINTS: usize = 256;

/// A handle on the thread. The default has no thread, and so notices no change.
#[derive(Clone, Default)]
pub struct Poller {
    files: Arc<Files>,
    hints: Option<SyncSender<Hint>>,
}

type Files = Mutex<BTreeMap<PathBuf, FollowedFile>>;

/// One watcher's interest in one file, which ends when this is dropped.
pub(super) struct Subscription {
    signal: Arc<Notify>,
    /// Whether a change has been reported that the watcher's owner has yet to read.
    pub has_changed: AtomicBool,
}

struct FollowedFile {
    tracker: Tracker,
    /// When to report it again, if someone has failed to read it since it was last reported.
    retry_at: Option<Instant>,
    retry_pause: Duration,
    writer: Writer,
    subscriptions: Vec<Weak<Subscription>>,
}

impl Poller {
    /// The thread ends when the last handle is dropped.
    pub fn start() -> Self {
        let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_HINTS);
        let poller = Self { files: Arc::default(), hints: Some(sender.clone()) };
        let (thread, files) =
            (thread::Builder::new().name("watch".into()), Arc::downgrade(&poller.files));
        if let Err(error) = thread.spawn(move || run(&files, Hints::new(sender, receiver))) {
            log::error!("cannot start a thread, so edits to files will not be noticed: {error}");
        }
        poller
    }

    pub(super) fn subscribe(&self, path: &Path, signal: &Arc<Notify>) -> Arc<Subscription> {
        let subscription =
            Arc::new(Subscription { signal: signal.clone(), has_changed: true.into() });
        let mut files = self.files.lock();
        let followed = files.entry(path.to_owned()).or_insert_with(|| {
            let _ = self.hints.as_ref().map(|hints| hints.try_send(Hint::NewFile));
            FollowedFile {
                tracker: Tracker::new(Snapshot::take(path)),
                retry_at: None,
                retry_pause: POLL_INTERVAL,
                writer: Writer::None,
                subscriptions: Vec::new(),
            }
        });
        followed.subscriptions.push(Arc::downgrade(&subscription));
        subscription
    }

    /// If reading a followed file failed for a reason that may pass, reports it again once it can
    /// be read.
    pub fn retry_later(&self, path: &Path, error: &io::Error) {
        if let Some(followed) = self.files.lock().get_mut(path).filter(|_| may_pass(error)) {
            followed.retry_at.get_or_insert(Instant::now() + followed.retry_pause);
        }
    }

    /// Whether a file looks whole, and was not open for writing at the last check.
    pub(super) fn is_finished(&self, path: &Path) -> bool {
        let is_open = self.files.lock().get(path).is_some_and(|it| it.writer == Writer::Open);
        !is_open && Snapshot::take(path).looks_finished
    }
}

fn run(files: &Weak<Files>, mut hints: Hints) {
    let mut watched = Vec::new();
    while let Some(files) = files.upgrade() {
        let started = Instant::now();
        let paths = followed_paths(&files);
        if paths != watched {
            hints.watch_directories_of(&paths);
        }
        let states: Vec<_> = paths.iter().map(|path| check(&files, path, &hints)).collect();
        // The change may have pointed a link at another directory.
        if states.contains(&FileState::Changed) {
            hints.watch_directories_of(&paths);
        }
        watched = paths;
        thread::sleep(PAUSE);
        let is_settling = states.contains(&FileState::Settling);
        hints.wait(if is_settling { Instant::now() + PAUSE } else { started + POLL_INTERVAL });
    }
}

/// Forgets the files that nobody follows any more, and lists the rest.
fn followed_paths(files: &Files) -> Vec<PathBuf> {
    let mut files = files.lock();
    files.retain(|_, followed| {
        followed.subscriptions.retain(|subscription| subscription.strong_count() > 0);
        !followed.subscriptions.is_empty()
    });
    files.keys().cloned().collect()
}

fn check(files: &Files, path: &Path, hints: &Hints) -> FileState {
    let snapshot = Snapshot::take(path);
    let retry_at = files.lock().get(path).and_then(|followed| followed.retry_at);
    let is_back = retry_at.is_some_and(|at| at <= Instant::now())
        && !read(path, 0).is_err_and(|error| may_pass(&error));
    let mut files = files.lock();
    let Some(followed) = files.get_mut(path) else { return FileState::Same };
    followed.writer = hints.writer(path);
    let state = followed.tracker.observe(snapshot, followed.writer, Instant::now());
    if state == FileState::Changed || state == FileState::Same && is_back {
        followed.retry_at = None;
        // A file that opens may still fail halfway, every time.
        followed.retry_pause = match state {
            FileState::Changed => POLL_INTERVAL,
            _ => (2 * followed.retry_pause).min(MAX_RETRY_PAUSE),
        };
        for subscription in followed.subscriptions.iter().filter_map(Weak::upgrade) {
            subscription.has_changed.store(true, Release);
            subscription.signal.notify_one();
        }
    }
    state
}
