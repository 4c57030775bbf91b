//! Deciding when a file has changed, and when its writer is done.

use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// Files up to this size are compared by contents too. A larger one is judged by its size, inode
/// and times, so that following it costs nothing.
const MAX_COMPARED: u64 = 64 << 10;

// How long a changed file must stay the same before it is reported.
const QUIET: Duration = Duration::from_millis(50);
const QUIET_IF_UNFINISHED: Duration = Duration::from_millis(350);
const QUIET_IF_OPEN: Duration = Duration::from_millis(700);
/// A file that never stops changing is still reported, within the second that is promised.
const MAX_DELAY: Duration = Duration::from_millis(800);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Snapshot {
    fingerprint: u64,
    /// Not missing, empty or cut off within a line, as a file is halfway through an edit.
    pub looks_finished: bool,
}

impl Snapshot {
    pub fn take(path: &Path) -> Self {
        let Ok(file) = path.metadata() else { return Self::default() };
        let mut hasher = DefaultHasher::new();
        [file.dev(), file.ino(), file.size()].into_iter().for_each(|part| hasher.write_u64(part));
        let mut looks_finished = true;
        if file.is_file() {
            let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
            times.into_iter().for_each(|part| hasher.write_i64(part));
            if let Ok(contents) = super::read::read(path, MAX_COMPARED) {
                hasher.write(&contents);
                looks_finished = crate::support::text::decode(&contents).ends_with('\n');
            }
        } else if let Ok(entries) = path.read_dir() {
            entries.flatten().for_each(|entry| hasher.write(entry.file_name().as_encoded_bytes()));
        }
        Self { fingerprint: hasher.finish(), looks_finished }
    }
}

/// Whether some process is known to be writing the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    Open,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileState {
    Same,
    /// Look again soon.
    Settling,
    Changed,
}

pub(super) struct Tracker {
    latest: Snapshot,
    unreported: Option<Edit>,
}

#[derive(Clone, Copy)]
struct Edit {
    began: Instant,
    last_seen: Instant,
}

impl Tracker {
    pub fn new(latest: Snapshot) -> Self {
        Self { latest, unreported: None }
    }

    pub fn observe(&mut self, snapshot: Snapshot, writer: Writer, now: Instant) -> FileState {
        if snapshot != self.latest {
            let began = self.unreported.map_or(now, |edit| edit.began);
            (self.latest, self.unreported) = (snapshot, Some(Edit { began, last_seen: now }));
        }
        let Some(edit) = self.unreported else { return FileState::Same };
        let quiet = match writer {
            Writer::Open => QUIET_IF_OPEN,
            Writer::None if snapshot.looks_finished => QUIET,
            Writer::None => QUIET_IF_UNFINISHED,
        };
        if now < edit.last_seen + quiet && now < edit.began + MAX_DELAY {
            return FileState::Settling;
        }
        self.unreported = None;
        FileState::Changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MISSING: Snapshot = Snapshot { fingerprint: 0, looks_finished: false };

    fn whole(fingerprint: u64) -> Snapshot {
        Snapshot { fingerprint, looks_finished: true }
    }

    /// Polls `file_at` for two seconds, starting from `whole(1)`. Returns when changes are reported.
    fn reports(file_at: impl Fn(u64) -> (Snapshot, Writer)) -> Vec<u64> {
        let (start, mut tracker) = (Instant::now(), Tracker::new(whole(1)));
        let is_reported = |ms: &u64| {
            let (snapshot, writer) = file_at(*ms);
            tracker.observe(snapshot, writer, start + Duration::from_millis(*ms))
                == FileState::Changed
        };
        (0..2000).step_by(10).filter(is_reported).collect()
    }

    #[test]
    fn a_change_is_reported_once_it_has_settled() {
        assert_eq!(reports(|_| (whole(1), Writer::None)), [0_u64; 0]);
        assert_eq!(reports(|_| (whole(2), Writer::None)), [50]);
        assert_eq!(reports(|_| (MISSING, Writer::None)), [350]);
        assert_eq!(reports(|_| (whole(2), Writer::Open)), [700]);
    }

    #[test]
    fn the_middle_of_an_edit_is_not_reported() {
        let replaced = |ms| (if ms < 300 { MISSING } else { whole(2) }, Writer::None);
        assert_eq!(reports(replaced), [350]);
        let paused =
            |ms| if ms < 600 { (whole(2), Writer::Open) } else { (whole(3), Writer::None) };
        assert_eq!(reports(paused), [650]);
    }

    #[test]
    fn a_file_that_changes_back_is_reported() {
        assert_eq!(reports(|ms| (if ms < 20 { MISSING } else { whole(1) }, Writer::None)), [70]);
    }

    #[test]
    fn endless_changes_are_reported_too() {
        assert_eq!(reports(|ms| (whole(ms + 2), Writer::None)), [800, 1610]);
    }
}
