//! Everything that a run will do, worked out before any of it is done.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use similar::TextDiff;

use super::entry::Entry;
use super::paths;
use crate::dns::wire::Name;
use crate::ops::host::Root;

#[derive(Default)]
pub struct Plan {
    pub(super) steps: Vec<Step>,
    /// The Corefile that will be written, for the caller to validate.
    pub corefile: Option<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// What the user has to do afterwards, in order.
    pub left_to_do: Vec<String>,
}

pub(super) enum Step {
    Write(Change),
    Run(Command),
    /// Like `Run`, but nothing depends on it, so its failure is only a warning.
    Try(Command),
    /// Runs only while a later failure is undone, in reverse order with the writes.
    OnUndo(Command),
    /// Waits until unloop replies on this address.
    AwaitReply(IpAddr),
    /// Waits until unloop has an upstream's answer for one of these zones.
    AwaitAnswer(IpAddr, Vec<Name>),
}

pub struct Change {
    pub path: PathBuf,
    pub(super) before: Entry,
    pub(super) after: Entry,
}

/// A program and its arguments.
#[derive(Clone)]
pub(super) struct Command(pub Vec<String>);

impl Plan {
    /// The changes that a user cares about: not directories, nor the record and its backups.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.steps.iter().filter_map(|step| match step {
            Step::Write(change) if !change.is_bookkeeping() => Some(change),
            _ => None,
        })
    }

    pub fn commands(&self) -> impl Iterator<Item = String> {
        self.steps.iter().filter_map(|step| match step {
            Step::Run(command) | Step::Try(command) => Some(command.to_string()),
            _ => None,
        })
    }

    pub(super) fn write_all(&mut self, changes: impl IntoIterator<Item = Change>) {
        self.steps.extend(changes.into_iter().map(Step::Write));
    }

    pub(super) fn writes(&self, path: &Path) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Write(change) if change.path == path))
    }

    /// Keeps an edited file that is about to go, under a name that nothing reads and that is free.
    pub(super) fn save_edit(
        &mut self,
        root: &Root,
        path: &Path,
        edited: &Entry,
    ) -> anyhow::Result<()> {
        let mut copy = path.with_added_extension("unloop-saved");
        while Entry::read(root, &copy)? != Entry::Absent {
            copy.as_mut_os_string().push("~");
        }
        self.notes.push(format!("Your edited {} is kept as {}.", path.display(), copy.display()));
        self.write_all(Change::new(copy, Entry::Absent, edited.clone()));
        Ok(())
    }
}

impl Change {
    /// `None` if there is nothing to change.
    pub(super) fn new(path: impl Into<PathBuf>, before: Entry, after: Entry) -> Option<Self> {
        (!before.satisfies(&after)).then(|| Self { path: path.into(), before, after })
    }

    /// What it takes for `path` to become `after`.
    pub(super) fn to(root: &Root, path: &Path, after: Entry) -> anyhow::Result<Option<Self>> {
        Ok(Self::new(path, Entry::read(root, path)?, after))
    }

    pub fn action(&self) -> &'static str {
        match (&self.before, &self.after) {
            (Entry::Absent, _) => "create",
            (_, Entry::Absent) => "remove",
            _ => "replace",
        }
    }

    /// A unified diff, in which a link or a program is one line that describes it.
    pub fn diff(&self) -> String {
        let label = |entry: &Entry| match entry {
            Entry::Absent => "/dev/null".to_owned(),
            _ => self.path.display().to_string(),
        };
        let (old, new) = (outline(&self.before), outline(&self.after));
        let diff = TextDiff::from_lines(&old, &new);
        diff.unified_diff().header(&label(&self.before), &label(&self.after)).to_string()
    }

    fn is_bookkeeping(&self) -> bool {
        [&self.before, &self.after].contains(&&Entry::Directory)
            || self.path == Path::new(paths::RECORD)
            || self.path.starts_with(paths::REPLACED_DIR)
    }
}

fn outline(entry: &Entry) -> String {
    match entry {
        Entry::Link(target) => format!("(a link to {})\n", target.display()),
        Entry::File { bytes, .. } if bytes.contains(&0) => {
            format!("(a program of {} bytes, SHA-256 {})\n", bytes.len(), entry.fingerprint())
        }
        _ => String::from_utf8_lossy(entry.bytes()).into_owned(),
    }
}

impl Command {
    /// From words that hold no spaces.
    pub fn new(line: &str) -> Self {
        Self(line.split(' ').map(str::to_owned).collect())
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}
