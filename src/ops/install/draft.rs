//! An installation being worked out: the files that the targets want, set against the host's.

use std::path::Path;

use super::entry::Entry;
use super::plan::{Change, Plan};
use super::record::{Managed, Part, Record, Stage, Survey, backup_path};
use super::{Site, paths};
use crate::ops::host::Root;

pub(super) struct Draft<'a> {
    pub site: &'a Site,
    pub root: &'a Root,
    pub earlier: Option<&'a Record>,
    pub record: Record,
    /// So far, the messages and the steps that must come before any change.
    pub plan: Plan,
    changes: Vec<(Stage, Change)>,
}

impl<'a> Draft<'a> {
    pub fn new(site: &'a Site, earlier: Option<&'a Record>, record: Record) -> Self {
        let (plan, changes) = Default::default();
        Self { site, root: &site.root, earlier, record, plan, changes }
    }

    pub fn survey(&self, path: impl AsRef<Path>) -> anyhow::Result<Survey> {
        Survey::new(self.root, self.earlier, path.as_ref())
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.plan.notes.push(text.into());
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        self.plan.warnings.push(text.into());
    }

    /// Asks for `wanted` at `path`, and sees to it that what was there can be restored.
    pub fn put(&mut self, part: Part, path: impl AsRef<Path>, wanted: Entry) -> anyhow::Result<()> {
        let path = path.as_ref();
        let Survey { current, original, has_edit } = self.survey(path)?;
        let known = self.record.files.iter().position(|file| file.path == path);
        let is_in_place = current.satisfies(&wanted);
        if is_in_place && known.is_none() {
            return Ok(());
        }
        if has_edit && !is_in_place {
            self.plan.save_edit(self.root, path, &current)?;
        }
        let replaced = original != Entry::Absent;
        if replaced {
            let backup = backup_path(path);
            self.make_parents(&backup)?;
            self.plan.write_all(Change::to(self.root, &backup, original)?);
        }
        self.make_parents(path)?;

        let fingerprint = wanted.fingerprint();
        let mut written = known.map_or_else(Vec::new, |i| self.record.files[i].written.clone());
        written.retain(|earlier| *earlier != fingerprint);
        written.push(fingerprint);
        let file = Managed { path: path.to_owned(), part, replaced, written };
        match known {
            Some(index) => self.record.files[index] = file,
            None => self.record.files.push(file),
        }
        self.changes.extend(Change::new(path, current, wanted).map(|c| (part.stage(), c)));
        Ok(())
    }

    /// Adds the record to the plan. It goes before the changes, so that a crash can be undone too.
    pub fn write_record(&mut self) -> anyhow::Result<()> {
        let path = Path::new(paths::RECORD);
        self.make_parents(path)?;
        self.plan.write_all(Change::to(self.root, path, self.record.to_entry()?)?);
        Ok(())
    }

    pub fn take_changes(&mut self, stage: Stage) -> Vec<Change> {
        self.changes.extract_if(.., |(of, _)| *of == stage).map(|(_, change)| change).collect()
    }

    fn make_parents(&mut self, path: &Path) -> anyhow::Result<()> {
        let parent = self.root.canonical(path.parent().unwrap_or(path))?;
        let missing: Vec<_> = parent.ancestors().take_while(|dir| !self.root.exists(dir)).collect();
        for dir in missing.into_iter().rev() {
            if !self.plan.writes(dir) {
                self.plan.write_all(Change::new(dir, Entry::Absent, Entry::Directory));
            }
            if !self.record.directories.iter().any(|known| known == dir) {
                self.record.directories.push(dir.to_owned());
            }
        }
        Ok(())
    }
}
