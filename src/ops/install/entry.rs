//! What stands at a path, in enough detail to put it back.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;
use data_encoding::HEXLOWER;
use ring::digest::{SHA256, digest};

use crate::ops::host::Root;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    Absent,
    Directory,
    Link(PathBuf),
    File { bytes: Vec<u8>, mode: u32, owner: Option<Owner> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Owner {
    user: u32,
    group: u32,
}

impl Entry {
    /// A file that anyone may read.
    pub fn text(text: impl Into<String>) -> Self {
        Self::File { bytes: text.into().into_bytes(), mode: 0o644, owner: None }
    }

    /// Reads `path` itself, without following a link there.
    pub fn read(root: &Root, path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let real = root.locate_entry(path)?;
            let found = match real.symlink_metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::Absent),
                other => other?,
            };
            if found.is_symlink() {
                real.read_link().map(Self::Link)
            } else if found.is_file() {
                let owner = Some(Owner { user: found.uid(), group: found.gid() });
                Ok(Self::File { bytes: fs::read(real)?, mode: found.mode() & 0o7777, owner })
            } else {
                Err(io::Error::other("it is not a regular file"))
            }
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// A file's contents. Anything else has none.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::File { bytes, .. } => bytes,
            _ => &[],
        }
    }

    /// The same file with other contents.
    pub fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        match *self {
            Self::File { mode, owner, .. } => Self::File { bytes, mode, owner },
            _ => Self::File { bytes, mode: 0o644, owner: None },
        }
    }

    /// Whether writing `wanted` here would change nothing.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::File { bytes, mode, .. }, Self::File { bytes: new, mode: all, owner: None }) => {
                bytes == new && mode & all == *all
            }
            _ => self == wanted,
        }
    }

    /// Tells contents apart, whatever their mode and owner.
    pub fn fingerprint(&self) -> String {
        let contents = match self {
            Self::Link(target) => target.as_os_str().as_bytes(),
            other => other.bytes(),
        };
        HEXLOWER.encode(digest(&SHA256, contents).as_ref())
    }

    /// Puts this at `path`, so that a reader or a crash finds the old entry or the new one.
    pub fn write(&self, root: &Root, path: &Path) -> anyhow::Result<()> {
        let verb = if *self == Self::Absent { "remove" } else { "write" };
        root.locate_entry(path)
            .and_then(|real| self.write_at(&real))
            .with_context(|| format!("cannot {verb} {}", path.display()))
    }

    fn write_at(&self, real: &Path) -> io::Result<()> {
        match self {
            Self::Absent => return remove(real),
            Self::Directory => {
                fs::create_dir(real)?;
                // Whatever the umask, the service's user must get through.
                fs::set_permissions(real, Permissions::from_mode(0o755))?;
            }
            Self::Link(target) => replace(real, |draft| symlink(target, draft))?,
            Self::File { bytes, mode, owner } => {
                replace(real, |draft| create_file(draft, bytes, *mode, *owner))?;
            }
        }
        real.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
    }
}

fn replace(real: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    // Hidden, and with an ending that no reader of drop-in directories takes up.
    let draft = real.with_file_name(".unloop-draft~");
    remove(&draft)?;
    create(&draft).and_then(|()| fs::rename(&draft, real)).inspect_err(|_| drop(remove(&draft)))
}

fn create_file(path: &Path, bytes: &[u8], mode: u32, owner: Option<Owner>) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(bytes)?;
    if let Some(Owner { user, group }) = owner {
        fchown(&file, Some(user), Some(group))?;
    }
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()
}

/// A directory that holds someone else's files stays.
fn remove(real: &Path) -> io::Result<()> {
    let is_dir = real.symlink_metadata().is_ok_and(|found| found.is_dir());
    match if is_dir { fs::remove_dir(real) } else { fs::remove_file(real) } {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => Ok(()),
        other => other,
    }
}
