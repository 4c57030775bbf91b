//! Addresses kept in the state directory, for a restart while their source is out of reach.

use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::ApiContext;
use crate::support::atomic_file::write_atomically;
use crate::support::log;
use crate::support::watch::read_small;

const FOLDER: &str = "cluster";

/// A file with one value on each line. There is none without a state directory.
pub struct Saved(Option<PathBuf>);

impl Saved {
    pub fn new(context: &ApiContext, file_name: &str) -> Self {
        Self(context.state_dir.as_ref().map(|dir| dir.join(FOLDER).join(file_name)))
    }

    /// A missing file is empty, and damaged lines are skipped.
    pub fn load<T: FromStr>(&self) -> Vec<T> {
        let text = self.0.as_ref().and_then(|path| read_small(path).ok()).unwrap_or_default();
        String::from_utf8_lossy(&text).lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// Leaves the disk alone if only the order has changed.
    pub async fn store<T: Display>(&self, values: &[T]) {
        let mut lines: Vec<_> = values.iter().map(|value| format!("{value}\n")).collect();
        lines.sort();
        let Some(path) = self.0.clone() else { return };
        let write = move || {
            if let Err(error) = replace(&path, lines.concat().as_bytes()) {
                log::warning!("plugin/kubernetes: cannot save {}: {error}", path.display());
            }
        };
        let _ = tokio::task::spawn_blocking(write).await;
    }
}

fn replace(path: &Path, contents: &[u8]) -> std::io::Result<()> {
    if read_small(path).is_ok_and(|present| present == contents) {
        return Ok(());
    }
    match path.parent().map(fs::create_dir) {
        Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => write_atomically(path, contents),
    }
}
