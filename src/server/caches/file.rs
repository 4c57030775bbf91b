//! The file that keeps stale answers across a restart, and when it is read and written.

use std::io;
use std::time::{Duration, Instant};

use super::{InForce, clock};
use crate::cache::snapshot::{ReadError, Reader, Stamp};
use crate::plugins::cache::transfer::{self, MAX_FILE, Purpose};
use crate::support::atomic_file::AtomicFile;
use crate::support::state_dir::StateDir;
use crate::support::{log, watch};

const FIRST_SAVE: Duration = Duration::from_secs(60);
/// The pause after a save, for each MiB of it. That spares flash memory: at most 96 MiB a day.
const PAUSE_PER_MEBIBYTE: Duration = Duration::from_secs(15 * 60);
/// Less than this is the clock being slewed.
const MIN_JUMP: Duration = Duration::from_secs(1);

pub struct CacheFile {
    state: StateDir,
    is_enabled: bool,
    /// `None` until the caches have been filled, as a save would replace the file with nothing.
    next_save: Option<Instant>,
    unread: Unread,
    /// The clocks as they were last read.
    last_tick: Stamp,
    is_failing: bool,
}

/// Why the file that an earlier process left may have more to give.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unread {
    Nothing,
    /// At boot, a resolv.conf may get its servers after we have started.
    OtherUpstreams,
    /// It was saved at this time, and the date is earlier.
    FromTheFuture(Stamp),
}

impl CacheFile {
    pub fn new(state: StateDir, is_enabled: bool) -> Self {
        let (unread, last_tick) = (Unread::Nothing, clock::now());
        Self { state, is_enabled, next_save: None, unread, last_tick, is_failing: false }
    }

    pub fn begin_saving(&mut self) {
        if self.is_enabled {
            self.next_save.get_or_insert(Instant::now() + FIRST_SAVE);
        }
    }

    pub fn restore(&mut self, caches: &InForce) {
        self.begin_saving();
        self.unread = Unread::Nothing;
        if !self.is_enabled || !caches.handles().iter().any(|cache| cache.serves_stale()) {
            return;
        }
        match self.read(caches) {
            Ok(()) => {}
            Err(ReadError::Io(error)) if is_missing(&error) => {}
            Err(error) => log::warning!(
                "plugin/cache: cannot restore all of {}: {error}; the next save replaces it",
                self.state.cache_file().display()
            ),
        }
    }

    fn read(&mut self, caches: &InForce) -> Result<(), ReadError> {
        let path = self.state.cache_file();
        let bytes = watch::read(&path, MAX_FILE as u64)?;
        let (reader, saved) = Reader::new(bytes.as_slice())?;
        let views = caches.views();
        let Some(elapsed) = self.follow_date(caches).since(saved) else {
            log::warning!(
                "plugin/cache: the date is earlier than when {} was saved, so the age of its \
                 answers is unknown; they are not used until the clock is set",
                path.display()
            );
            self.unread = Unread::FromTheFuture(saved);
            return Ok(());
        };
        let imported = transfer::import(&views, Purpose::File, reader, elapsed);
        if imported.entries > 0 {
            let entries = imported.entries;
            log::info!("plugin/cache: restored {entries} entries, for use if upstreams fail");
        }
        imported.error.map_or(Ok(()), Err)?;
        self.unread = Unread::OtherUpstreams;
        Ok(())
    }

    pub fn on_new_upstreams(&mut self, caches: &InForce) {
        if self.unread == Unread::OtherUpstreams {
            self.restore(caches);
        }
    }

    pub fn on_tick(&mut self, caches: &InForce) {
        let now = self.follow_date(caches);
        if matches!(self.unread, Unread::FromTheFuture(saved) if now.since(saved).is_some()) {
            self.restore(caches);
        }
        if self.next_save.is_some_and(|due| due <= Instant::now()) {
            self.next_save = Some(Instant::now() + FIRST_SAVE);
            self.save_changes(caches);
        }
    }

    /// A host with no clock battery boots at the date of its shutdown, and learns the true one later.
    fn follow_date(&mut self, caches: &InForce) -> Stamp {
        let now = clock::now();
        let jump = now.jump_since(std::mem::replace(&mut self.last_tick, now));
        if jump >= MIN_JUMP {
            let handles = caches.handles();
            handles.iter().filter(|it| it.serves_stale()).for_each(|it| it.age_restored(jump));
        }
        now
    }

    pub fn save_changes(&mut self, caches: &InForce) {
        if self.next_save.is_none() {
            return;
        }
        let changed =
            caches.handles().iter().filter(|it| it.serves_stale() && it.take_changed()).count();
        if changed == 0 && !self.is_failing {
            return;
        }
        let saved = self.save(caches);
        if let (Err(error), false) = (&saved, self.is_failing) {
            log::warning!(
                "plugin/cache: cannot write {}: {error}; a restart would lose the stale answers",
                self.state.cache_file().display()
            );
        }
        self.is_failing = saved.is_err();
    }

    /// Leaves nothing in the file that the caches no longer have.
    pub fn replace(&mut self, caches: &InForce) -> Result<(), String> {
        self.unread = Unread::Nothing;
        if self.next_save.is_some() && self.save(caches).is_ok() {
            return Ok(());
        }
        remove(&self.state).map(drop).map_err(|error| format!("{error:#}"))
    }

    fn save(&mut self, caches: &InForce) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        let mut export = || {
            bytes.clear();
            transfer::export(&caches.views(), Purpose::File, clock::now(), &mut bytes)
        };
        // It fails only if the upstreams change meanwhile.
        let entries = export().or_else(|_| export())?;
        let mebibytes = bytes.len().div_ceil(1 << 20) as u32;
        self.next_save = Some(Instant::now() + PAUSE_PER_MEBIBYTE * mebibytes);
        self.unread = Unread::Nothing;
        if entries == 0 {
            return remove(&self.state).map(drop);
        }
        self.state.create()?;
        // It tells which names the host's users look up, so it is for its owner alone.
        let file = AtomicFile::at(&self.state.cache_file())?;
        Ok(file.write(".cache.tmp".as_ref(), &bytes, 0o600, |_| Ok(()))?)
    }
}

/// Removes the file, and says whether there was one.
pub fn remove(state: &StateDir) -> anyhow::Result<bool> {
    let path = state.cache_file();
    // On a read-only file system, even removing a file that is not there is refused.
    match path.symlink_metadata().and_then(|_| std::fs::remove_file(&path)) {
        Ok(()) => Ok(true),
        Err(error) if is_missing(&error) => Ok(false),
        Err(error) => anyhow::bail!("cannot remove {}: {error}", path.display()),
    }
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
