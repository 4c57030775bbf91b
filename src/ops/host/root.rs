//! The directory that stands for a host's `/`.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};

use crate::support::atomic_file::MAX_LINKS;

const MAX_FILE_SIZE: u64 = 4 << 20;

/// A host's file system. Every path given to it is a path on that host, and neither `..` nor an
/// absolute symbolic link leads out of it.
#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    /// The host under `dir`, or else this one.
    pub fn new(dir: Option<&Path>) -> anyhow::Result<Self> {
        let dir = dir.unwrap_or(Path::new("/"));
        let real = dir.canonicalize().with_context(|| format!("--root {}", dir.display()))?;
        ensure!(real.is_dir(), "--root {} is not a directory", dir.display());
        Ok(Self(real))
    }

    /// Whether this is the host that we run on.
    pub fn is_live(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// `path` with every symbolic link followed, still as the host sees it. It need not exist.
    pub fn canonical(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let mut walked = PathBuf::new();
        let mut ahead = Vec::new();
        push_reversed(&mut ahead, path.as_ref());
        let mut links = 0;
        while let Some(part) = ahead.pop() {
            if part == ".." {
                walked.pop();
                continue;
            }
            walked.push(part);
            let Ok(target) = self.0.join(&walked).read_link() else { continue };
            links += 1;
            if links > MAX_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            if target.is_absolute() {
                walked.clear();
            } else {
                walked.pop();
            }
            push_reversed(&mut ahead, &target);
        }
        Ok(Path::new("/").join(walked))
    }

    /// The path on this machine of the file that `path` leads to.
    pub fn locate(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let canonical = self.canonical(path)?;
        Ok(self.0.join(canonical.strip_prefix("/").unwrap_or(&canonical)))
    }

    /// Like [`Self::locate`], but a symbolic link at the end of `path` is not followed.
    pub fn locate_nofollow(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let path = path.as_ref();
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => Ok(self.locate(parent)?.join(name)),
            _ => self.locate(path),
        }
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.locate(path).is_ok_and(|real| real.exists())
    }

    /// A file's contents, or `None` if it is missing. An error names the file.
    pub fn read(&self, path: impl AsRef<Path>) -> anyhow::Result<Option<Vec<u8>>> {
        let path = path.as_ref();
        unless_missing(self.locate(path).and_then(|real| read_bounded(&real)))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    /// Like [`Self::read`], as text.
    pub fn read_text(&self, path: impl AsRef<Path>) -> anyhow::Result<Option<String>> {
        Ok(self.read(path)?.map(|bytes| crate::support::text::decode(&bytes).into_owned()))
    }

    /// A file as each running process of a program sees it, with that process's id. Processes that
    /// end meanwhile, or that this user may not look into, are left out.
    pub fn read_in_processes(&self, program: &str, path: &str) -> Vec<(u32, Vec<u8>)> {
        let read = |dir: PathBuf| {
            let id = dir.file_name()?.to_str()?.parse().ok()?;
            self.read_text(dir.join("comm")).ok()?.filter(|name| name.trim_end() == program)?;
            // Only the kernel can follow the `root` link, whose text is just "/".
            let file = self.locate(dir).ok()?.join("root").join(path.trim_start_matches('/'));
            Some((id, read_bounded(&file).ok()?))
        };
        self.list("/proc").unwrap_or_default().into_iter().filter_map(read).collect()
    }

    /// The paths in a directory, sorted. A missing directory is an empty one.
    pub fn list(&self, dir: impl AsRef<Path>) -> anyhow::Result<Vec<PathBuf>> {
        let dir = dir.as_ref();
        let entries = self.locate(dir).and_then(|real| {
            real.read_dir()?.map(|entry| Ok(dir.join(entry?.file_name()))).collect()
        });
        let mut paths: Vec<PathBuf> = unless_missing(entries)
            .with_context(|| format!("cannot list {}", dir.display()))?
            .unwrap_or_default();
        paths.sort();
        Ok(paths)
    }

    /// The files in a directory that have one of `extensions`, in any letter case, sorted.
    pub(super) fn list_files(
        &self,
        dir: impl AsRef<Path>,
        extensions: &[&str],
    ) -> anyhow::Result<Vec<PathBuf>> {
        let mut paths = self.list(dir)?;
        paths.retain(|path| {
            let extension = path.extension().unwrap_or_default();
            extensions.iter().any(|wanted| extension.eq_ignore_ascii_case(wanted))
                && !self.locate(path).is_ok_and(|real| real.is_dir())
        });
        Ok(paths)
    }
}

fn push_reversed(stack: &mut Vec<OsString>, path: &Path) {
    let steps = path
        .components()
        .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    stack.extend(steps.rev().map(|part| part.as_os_str().to_owned()));
}

pub(super) fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        let masked = path.ends_with("dev/null");
        return if masked { Ok(Vec::new()) } else { Err(io::Error::other("not a regular file")) };
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
