//! Builds an install plan by comparing the wanted files with those on the host.

use std::path::Path;

use super::manifest::{FileVersions, ManagedFile, Manifest, Stage, backup_path};
use super::plan::{Change, Plan};
use super::{FileKind, FileState, paths};
use crate::ops::host::Root;

pub(super) struct PlanBuilder {
    pub root: Root,
    /// The manifest of the previous install, if there was one.
    pub earlier: Option<Manifest>,
    pub manifest: Manifest,
    /// The messages, and the steps that precede `changes`: directories and backups.
    pub plan: Plan,
    changes: Vec<(Stage, Change)>,
}

impl PlanBuilder {
    pub fn new(plan: Plan, earlier: Option<Manifest>, manifest: Manifest) -> Self {
        Self { root: plan.dest.root.clone(), earlier, manifest, plan, changes: Vec::new() }
    }

    pub fn versions(&self, path: impl AsRef<Path>) -> anyhow::Result<FileVersions> {
        FileVersions::new(&self.root, self.earlier.as_ref(), path.as_ref())
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.plan.notes.push(text.into());
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        self.plan.warnings.push(text.into());
    }

    /// Plans writing `wanted` at `path`, with a backup of the original.
    pub fn put(
        &mut self,
        kind: FileKind,
        path: impl AsRef<Path>,
        wanted: FileState,
    ) -> anyhow::Result<()> {
        let path = path.as_ref();
        let FileVersions { current, original, has_edit } = self.versions(path)?;
        let known = self.manifest.files.iter().position(|file| file.path == path);
        let is_in_place = current.satisfies(&wanted);
        if is_in_place && known.is_none() {
            return Ok(());
        }
        if has_edit && !is_in_place {
            self.plan.save_edit(path, &current)?;
        }
        let replaced = original != FileState::Absent;
        if replaced {
            let backup = backup_path(path);
            self.make_parents(&backup)?;
            self.plan.write(&backup, original)?;
        }
        self.make_parents(path)?;

        let fingerprint = wanted.fingerprint();
        let mut written = known.map_or_else(Vec::new, |i| self.manifest.files[i].written.clone());
        written.retain(|earlier| *earlier != fingerprint);
        written.push(fingerprint);
        let file = ManagedFile { path: path.to_owned(), part: kind, replaced, written };
        match known {
            Some(index) => self.manifest.files[index] = file,
            None => self.manifest.files.push(file),
        }
        if let Some(change) = Change::new(path, current, wanted) {
            self.changes.push((kind.stage(), change));
        }
        Ok(())
    }

    /// Plans leaving `wanted` at `path` for good, so that `uninstall` no longer restores it.
    pub fn release(
        &mut self,
        kind: FileKind,
        path: impl AsRef<Path>,
        wanted: FileState,
    ) -> anyhow::Result<()> {
        self.manifest.files.retain(|file| file.path != path.as_ref());
        let backup = backup_path(path.as_ref());
        for (path, wanted) in [(path.as_ref(), wanted), (&backup, FileState::Absent)] {
            let change = Change::new(path, FileState::read(&self.root, path)?, wanted);
            self.changes.extend(change.map(|change| (kind.stage(), change)));
        }
        Ok(())
    }

    /// Plans writing the manifest. It precedes the changes, so `uninstall` works after a crash.
    pub fn write_manifest(&mut self) -> anyhow::Result<()> {
        let path = Path::new(paths::MANIFEST);
        self.make_parents(path)?;
        self.plan.write(path, self.manifest.to_file()?)
    }

    pub fn take_changes(&mut self, stage: Stage) -> Vec<Change> {
        self.changes.extract_if(.., |(of, _)| *of == stage).map(|(_, change)| change).collect()
    }

    fn make_parents(&mut self, path: &Path) -> anyhow::Result<()> {
        let parent = self.root.canonical(path.parent().unwrap_or(path))?;
        let missing: Vec<_> = parent.ancestors().take_while(|dir| !self.root.exists(dir)).collect();
        for dir in missing.into_iter().rev() {
            if !self.plan.writes(dir) {
                self.plan.write_all(Change::new(dir, FileState::Absent, FileState::Directory));
            }
            if !self.manifest.directories.iter().any(|known| known == dir) {
                self.manifest.directories.push(dir.to_owned());
            }
        }
        Ok(())
    }
}
