//! Files that only a pod has, such as the keys of a ConfigMap.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use super::{Source, glob};

/// What `import` sees in place of this host's files.
#[derive(Default)]
pub struct Volume(Vec<MountedFile>);

pub struct MountedFile {
    pub path: PathBuf,
    pub source: Source,
    is_imported: Cell<bool>,
}

impl MountedFile {
    pub fn new(path: PathBuf, source: Source) -> Self {
        Self { path, source, is_imported: Cell::new(false) }
    }

    pub fn is_imported(&self) -> bool {
        self.is_imported.get()
    }
}

impl Volume {
    pub fn add(&mut self, file: MountedFile) {
        self.0.insert(self.0.partition_point(|other| other.path < file.path), file);
    }

    pub fn files(&self) -> &[MountedFile] {
        &self.0
    }

    /// The files that match, in sorted order.
    pub(super) fn import(&self, pattern: &Path) -> Vec<&MountedFile> {
        let matches = |path: &Path| {
            let mut pairs = pattern.iter().zip(path);
            pattern.iter().count() == path.iter().count()
                && pairs.all(|(a, b)| glob::matches(&a.to_string_lossy(), &b.to_string_lossy()))
        };
        let found: Vec<_> = self.0.iter().filter(|file| matches(&file.path)).collect();
        found.iter().for_each(|file| file.is_imported.set(true));
        found
    }
}
