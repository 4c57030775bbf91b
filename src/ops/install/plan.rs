//! Everything that a run will do, worked out before any of it is done.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use diffy::{DiffOptions, PatchFormatter};

use super::{Destination, FileState, paths};
use crate::dns::wire::Name;

pub struct Plan {
    pub(super) dest: Destination,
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
    /// Runs only if a later step fails, as the steps are undone in reverse order.
    OnUndo(Command),
    /// Waits until unloop replies on this address.
    AwaitReply(IpAddr),
    /// Fails if unloop could not use the Corefile, and runs its last good one instead.
    ConfirmCorefile,
    /// Waits until unloop has an upstream's answer for one of these zones.
    AwaitAnswer(IpAddr, Vec<Name>),
}

pub struct Change {
    pub path: PathBuf,
    pub(super) before: FileState,
    pub(super) after: FileState,
}

/// A program and its arguments, separated by spaces. No shell reads it.
#[derive(Clone)]
pub(super) struct Command(pub String);

impl Plan {
    pub fn new(dest: Destination) -> Self {
        let (steps, corefile, notes, warnings, left_to_do) = Default::default();
        Self { dest, steps, corefile, notes, warnings, left_to_do }
    }

    /// The changes that a user cares about: not directories, the manifest or its backups.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.steps.iter().filter_map(|step| match step {
            Step::Write(change) if !change.is_bookkeeping() => Some(change),
            _ => None,
        })
    }

    pub fn commands(&self) -> impl Iterator<Item = String> {
        self.steps.iter().filter_map(|step| match step {
            Step::Run(command) | Step::Try(command) => Some(command.0.clone()),
            _ => None,
        })
    }

    /// Plans whatever change makes `path` become `after`.
    pub(super) fn write(&mut self, path: &Path, after: FileState) -> anyhow::Result<()> {
        self.write_all(Change::new(path, FileState::read(&self.dest.root, path)?, after));
        Ok(())
    }

    pub(super) fn write_all(&mut self, changes: impl IntoIterator<Item = Change>) {
        self.steps.extend(changes.into_iter().map(Step::Write));
    }

    pub(super) fn writes(&self, path: &Path) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Write(change) if change.path == path))
    }

    /// Saves a copy of an edited file that will be replaced or removed, under an unused name.
    pub(super) fn save_edit(&mut self, path: &Path, edited: &FileState) -> anyhow::Result<()> {
        let mut copy = path.with_added_extension("unloop-saved");
        while FileState::read(&self.dest.root, &copy)? != FileState::Absent {
            copy.as_mut_os_string().push("~");
        }
        self.notes.push(format!("Your edited {} is kept as {}.", path.display(), copy.display()));
        self.write(&copy, edited.clone())
    }
}

impl Change {
    /// `None` if there is nothing to change.
    pub(super) fn new(path: &Path, before: FileState, after: FileState) -> Option<Self> {
        (!before.satisfies(&after)).then(|| Self { path: path.into(), before, after })
    }

    pub fn action(&self) -> &'static str {
        match (&self.before, &self.after) {
            (FileState::Absent, _) => "create",
            (_, FileState::Absent) => "remove",
            _ => "replace",
        }
    }

    /// A unified diff, in which a link or a program is one line that describes it.
    pub fn diff(&self) -> String {
        let label = |state: &FileState| match state {
            FileState::Absent => "/dev/null".to_owned(),
            _ => self.path.display().to_string(),
        };
        let (old, new) = (diff_text(&self.before), diff_text(&self.after));
        if old == new {
            return String::new();
        }
        let patch = DiffOptions::new()
            .set_original_filename(label(&self.before))
            .set_modified_filename(label(&self.after))
            .create_patch(&old, &new);
        PatchFormatter::new().suppress_blank_empty(false).fmt_patch(&patch).to_string()
    }

    fn is_bookkeeping(&self) -> bool {
        [&self.before, &self.after].contains(&&FileState::Directory)
            || self.path == Path::new(paths::MANIFEST)
            || self.path.starts_with(paths::REPLACED_DIR)
    }
}

fn diff_text(state: &FileState) -> String {
    match state {
        FileState::Symlink(target) => format!("(a link to {})\n", target.display()),
        FileState::File { bytes, .. } if bytes.contains(&0) => {
            format!("(a program of {} bytes, SHA-256 {})\n", bytes.len(), state.fingerprint())
        }
        _ => String::from_utf8_lossy(state.bytes()).into_owned(),
    }
}
