//! The one thread that looks at every followed file, so that a slow disk holds up nothing else.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Release};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, LazyLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::hints::{Hint, Hints};
use super::read::{may_pass, read_once};
use super::tracker::{Snapshot, Tracker, Verdict, Writer};
use crate::support::log;

/// The backstop for changes that raise no event, as on a bind mount or a network file system.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The pause after each look. It sets the pace while a file settles or events pour in.
const PAUSE: Duration = Duration::from_millis(15);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(60);
const MAX_QUEUED_HINTS: usize = 256;

static FILES: Mutex<BTreeMap<PathBuf, Followed>> = Mutex::new(BTreeMap::new());
static POLLER: LazyLock<SyncSender<Hint>> = LazyLock::new(start);

/// One watcher's interest in one file, which ends when this is dropped.
pub(super) struct Subscription {
    signal: Arc<Notify>,
    /// Whether a change has been reported that the watcher's owner has yet to read.
    pub has_news: AtomicBool,
}

struct Followed {
    tracker: Tracker,
    /// When to report it again, if someone has failed to read it since it was last reported.
    retry_at: Option<Instant>,
    retry_pause: Duration,
    writer: Writer,
    subscriptions: Vec<Weak<Subscription>>,
}

pub(super) fn subscribe(path: &Path, signal: &Arc<Notify>) -> Arc<Subscription> {
    let subscription = Arc::new(Subscription { signal: signal.clone(), has_news: true.into() });
    let mut files = FILES.lock();
    let followed = files.entry(path.to_owned()).or_insert_with(|| {
        let _ = POLLER.try_send(Hint::NewFile);
        Followed {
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

pub(super) fn report_when_readable(path: &Path) {
    if let Some(followed) = FILES.lock().get_mut(path) {
        followed.retry_at.get_or_insert(Instant::now() + followed.retry_pause);
    }
}

/// Whether a file looks whole, and was not open for writing at the last look.
pub(super) fn is_finished(path: &Path) -> bool {
    let is_open = FILES.lock().get(path).is_some_and(|followed| followed.writer == Writer::Open);
    !is_open && Snapshot::take(path).looks_finished
}

fn start() -> SyncSender<Hint> {
    let (sender, inbox) = mpsc::sync_channel(MAX_QUEUED_HINTS);
    let events = sender.clone();
    let poller = thread::Builder::new().name("watch".into());
    if let Err(error) = poller.spawn(|| run(Hints::new(events, inbox))) {
        log::error!("cannot start a thread, so edits to files will not be noticed: {error}");
    }
    sender
}

fn run(mut hints: Hints) {
    let mut aimed_at = Vec::new();
    loop {
        let started = Instant::now();
        let paths = followed_paths();
        if paths != aimed_at {
            hints.aim(&paths);
        }
        let verdicts: Vec<_> = paths.iter().map(|path| look(path, &hints)).collect();
        // The change may have pointed a link at another directory.
        if verdicts.contains(&Verdict::Changed) {
            hints.aim(&paths);
        }
        aimed_at = paths;
        thread::sleep(PAUSE);
        let is_settling = verdicts.contains(&Verdict::Settling);
        hints.wait(if is_settling { Instant::now() + PAUSE } else { started + POLL_INTERVAL });
    }
}

/// Forgets the files that nobody follows any more, and lists the rest.
fn followed_paths() -> Vec<PathBuf> {
    let mut files = FILES.lock();
    files.retain(|_, followed| {
        followed.subscriptions.retain(|subscription| subscription.strong_count() > 0);
        !followed.subscriptions.is_empty()
    });
    files.keys().cloned().collect()
}

fn look(path: &Path, hints: &Hints) -> Verdict {
    let snapshot = Snapshot::take(path);
    let retry_at = FILES.lock().get(path).and_then(|followed| followed.retry_at);
    let is_back = retry_at.is_some_and(|at| at <= Instant::now())
        && !read_once(path, 0).is_err_and(|error| may_pass(&error));
    let mut files = FILES.lock();
    let Some(followed) = files.get_mut(path) else { return Verdict::Same };
    followed.writer = hints.writer(path);
    let verdict = followed.tracker.observe(snapshot, followed.writer, Instant::now());
    if verdict == Verdict::Changed || verdict == Verdict::Same && is_back {
        followed.retry_at = None;
        // A file that opens may still fail halfway, every time.
        followed.retry_pause = match verdict {
            Verdict::Changed => POLL_INTERVAL,
            _ => (2 * followed.retry_pause).min(MAX_RETRY_PAUSE),
        };
        for subscription in followed.subscriptions.iter().filter_map(Weak::upgrade) {
            subscription.has_news.store(true, Release);
            subscription.signal.notify_one();
        }
    }
    verdict
}
