//! The state of a path, in enough detail to restore it.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::Context;
use data_encoding::HEXLOWER;
use ring::digest::{SHA256, digest};

use crate::ops::host::Root;
use crate::support::atomic_file::AtomicFile;

/// `owner` is a user ID and a group ID, or `None` for whoever writes the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum FileState {
    Absent,
    Directory,
    Symlink(PathBuf),
    File { bytes: Vec<u8>, mode: u32, owner: Option<(u32, u32)> },
}

impl FileState {
    /// A file that anyone may read.
    pub fn text(text: impl Into<String>) -> Self {
        Self::File { bytes: text.into().into_bytes(), mode: 0o644, owner: None }
    }

    /// Reads `path` itself, without following a link there.
    pub fn read(root: &Root, path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let real = root.locate_nofollow(path)?;
            let found = match real.symlink_metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::Absent),
                other => other?,
            };
            if found.is_symlink() {
                real.read_link().map(Self::Symlink)
            } else if found.is_file() {
                let owner = Some((found.uid(), found.gid()));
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

    /// A hash of the contents, or of a link's destination. Mode and owner are left out.
    pub fn fingerprint(&self) -> String {
        let contents = match self {
            Self::Symlink(target) => target.as_os_str().as_bytes(),
            other => other.bytes(),
        };
        HEXLOWER.encode(digest(&SHA256, contents).as_ref())
    }

    /// Puts this at `path`, so that a reader or a crash finds the old state or the new one.
    pub fn write(&self, root: &Root, path: &Path) -> anyhow::Result<()> {
        let verb = if *self == Self::Absent { "remove" } else { "write" };
        root.locate_nofollow(path)
            .and_then(|real| self.write_at(&real))
            .with_context(|| format!("cannot {verb} {}", path.display()))
    }

    fn write_at(&self, real: &Path) -> io::Result<()> {
        // Hidden, and with an ending that programs which read drop-in directories ignore.
        let temporary = ".unloop-draft~".as_ref();
        match self {
            Self::Absent => remove(real),
            Self::Directory => {
                fs::create_dir(real)?;
                // Whatever the umask, the service's user must be able to enter the directory.
                fs::set_permissions(real, Permissions::from_mode(0o755))?;
                real.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
            }
            Self::Symlink(target) => AtomicFile::at(real)?.symlink(temporary, target),
            Self::File { bytes, mode, owner } => {
                let set_owner = |file: &File| {
                    owner.map_or(Ok(()), |(user, group)| fchown(file, Some(user), Some(group)))
                };
                AtomicFile::at(real)?.write(temporary, bytes, *mode, set_owner)
            }
        }
    }
}

/// Removes a file or an empty directory. A directory that still has files is left in place.
fn remove(real: &Path) -> io::Result<()> {
    let is_dir = real.symlink_metadata().is_ok_and(|found| found.is_dir());
    match if is_dir { fs::remove_dir(real) } else { fs::remove_file(real) } {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => Ok(()),
        other => other,
    }
}
