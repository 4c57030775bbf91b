//! The system's file events. They only bring the next check forward, so losing one does no harm.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Instant;

use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::tracker::Writer;
use crate::support::log;

pub(super) enum Hint {
    Event(Event),
    NewFile,
}

pub(super) struct Hints {
    /// `None` if the system has no watches to spare.
    watcher: Option<RecommendedWatcher>,
    receiver: Receiver<Hint>,
    /// From the paths that events carry to the followed paths that lead there.
    aliases: HashMap<PathBuf, Vec<PathBuf>>,
    /// Followed paths that were written to and not closed yet.
    open: HashSet<PathBuf>,
}

impl Hints {
    pub fn new(sender: SyncSender<Hint>, receiver: Receiver<Hint>) -> Self {
        let forward = move |event: notify::Result<Event>| {
            let _ = event.map(|event| sender.try_send(Hint::Event(event)).is_ok());
        };
        // The default includes opens, so each check would ask for the next.
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let watcher = RecommendedWatcher::new(forward, Config::default().with_event_kinds(kinds))
            .inspect_err(|error| log::debug!("no file events, so files are only polled: {error}"))
            .ok();
        Self { watcher, receiver, aliases: HashMap::new(), open: HashSet::new() }
    }

    /// Watches the directory of each file and of its link's target. A watch on the file itself
    /// would end with the first rename.
    pub fn watch_directories_of(&mut self, paths: &[PathBuf]) {
        let old = self.directories();
        self.aliases.clear();
        self.open.retain(|path| paths.contains(path));
        for path in paths {
            let dir = path.parent().and_then(|dir| Path::new(".").join(dir).canonicalize().ok());
            let entry = dir.zip(path.file_name()).map(|(dir, name)| dir.join(name));
            for alias in entry.into_iter().chain(path.canonicalize().ok()) {
                self.aliases.entry(alias).or_default().push(path.clone());
            }
        }
        let new = self.directories();
        let Some(watcher) = &mut self.watcher else { return };
        for dir in old.difference(&new) {
            let _ = watcher.unwatch(dir);
        }
        // Watch known directories again too: one that was deleted and made anew has lost its watch.
        for dir in &new {
            let _ = watcher.watch(dir, RecursiveMode::NonRecursive);
        }
    }

    fn directories(&self) -> HashSet<PathBuf> {
        self.aliases.keys().filter_map(|alias| Some(alias.parent()?.to_owned())).collect()
    }

    /// Returns at `deadline`, or sooner if there is reason to check.
    pub fn wait(&mut self, deadline: Instant) {
        let mut has_reason = false;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let hint = if has_reason {
                self.receiver.try_recv().ok()
            } else {
                self.receiver.recv_timeout(left).ok()
            };
            match hint {
                Some(Hint::Event(event)) => has_reason |= self.note(&event),
                Some(Hint::NewFile) => has_reason = true,
                None => return,
            }
        }
    }

    /// Says whether the event may concern a followed file.
    fn note(&mut self, event: &Event) -> bool {
        let mut concerns_us = event.need_rescan();
        for path in &event.paths {
            // A ConfigMap changes by a rename of `..data`, with no event for the file itself.
            concerns_us |= path.file_name().is_some_and(|name| name.as_bytes().starts_with(b".."));
            for followed in self.aliases.get(path).into_iter().flatten() {
                concerns_us = true;
                match event.kind {
                    EventKind::Modify(ModifyKind::Data(_)) => self.open.insert(followed.clone()),
                    EventKind::Modify(ModifyKind::Metadata(_)) => continue,
                    _ => self.open.remove(followed),
                };
            }
        }
        concerns_us
    }

    pub fn writer(&self, path: &Path) -> Writer {
        if self.open.contains(path) { Writer::Open } else { Writer::None }
    }
}
