//! Files that are committed: the manual, the shipped configuration and the tests' Corefiles.

use std::fs;
use std::path::{Path, PathBuf};

pub fn repository_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

#[track_caller]
pub fn repository_text(relative: &str) -> String {
    fs::read_to_string(repository_path(relative)).expect(relative)
}

/// A Corefile in the shape that a distribution such as `k3s` ships.
#[track_caller]
pub fn stock_corefile(name: &str) -> String {
    repository_text(&format!("tests/corefiles/{name}.Corefile"))
}
