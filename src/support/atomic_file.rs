//! Writes that survive a crash, and that are safe for root in a directory that another user owns.
//!
//! Every step goes through one descriptor of the directory and follows no link in it, so its owner
//! cannot make root write to another file.

use std::ffi::{OsStr, OsString};
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::support::watch;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_RETRY: Duration = Duration::from_millis(5);
/// As many symbolic links as Linux follows in one path.
pub const MAX_LINKS: usize = 40;
const NEW_FILE_MODE: u32 = 0o644;

/// Replaces a file so that a crash leaves the old contents or the new, keeping its owner and mode.
///
/// A symbolic link is itself replaced. What root writes in another user's directory becomes theirs.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    AtomicFile::at(path)?.rewrite(contents, &format!(".{:08x}.tmp", rand::random::<u32>()))
}

/// A file, which may not exist yet, that no other editor can lock until this is dropped.
pub struct LockedFile {
    file: AtomicFile,
    _lock: File,
}

impl LockedFile {
    /// One fixed suffix is safe under the lock, and the next edit removes a leftover file.
    const TEMPORARY: &str = ".tmp";

    /// Follows links, unless another user could have created them.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = AtomicFile::at(path)?.resolve()?;
        let lock = file.lock_file()?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { file, _lock: lock }),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(_) if Instant::now() < deadline => std::thread::sleep(LOCK_RETRY),
                Err(_) => return Err(io::Error::other("another process keeps it locked")),
            }
        }
    }

    /// A missing file is empty.
    pub fn read(&self, limit: u64) -> io::Result<Vec<u8>> {
        let flags = watch::READ_FLAGS | OFlags::NOFOLLOW;
        match rustix::fs::openat(&self.file.dir, &self.file.name, flags, Mode::empty()) {
            Err(Errno::NOENT) => Ok(Vec::new()),
            opened => watch::read_open(opened?.into(), limit),
        }
    }

    pub fn replace(&self, contents: &[u8]) -> io::Result<()> {
        self.file.rewrite(contents, Self::TEMPORARY)
    }

    /// Replaces a second file, which this lock guards too.
    pub fn copy_to(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        AtomicFile::at(path)?.rewrite(contents, Self::TEMPORARY)
    }
}

/// A name in an open directory. Readers find its old file or its new one, even after a crash.
pub struct AtomicFile {
    dir: File,
    dir_path: PathBuf,
    name: OsString,
}

impl AtomicFile {
    pub fn at(path: &Path) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let dir = rustix::fs::open(Path::new(".").join(parent), flags, Mode::empty())?;
        Ok(Self { dir: dir.into(), dir_path: parent.to_owned(), name: name.to_owned() })
    }

    /// The type and metadata of the file, or `None` if it is missing.
    fn stat(&self) -> io::Result<Option<(FileType, Stat)>> {
        match rustix::fs::statat(&self.dir, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Ok(Some((FileType::from_raw_mode(stat.st_mode), stat))),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn resolve(mut self) -> io::Result<Self> {
        let is_trusted = |owner: u32| owner == 0 || owner == geteuid().as_raw();
        for _ in 0..MAX_LINKS {
            let Some((FileType::Symlink, link)) = self.stat()? else { return Ok(self) };
            if !is_trusted(link.st_uid) || !is_trusted(self.dir.metadata()?.uid()) {
                return Err(io::Error::other(
                    "it is a symbolic link that another user controls; name the file itself",
                ));
            }
            let target = rustix::fs::readlinkat(&self.dir, &self.name, Vec::new())?;
            self = Self::at(&self.dir_path.join(OsStr::from_bytes(target.as_bytes())))?;
        }
        Err(Errno::LOOP.into())
    }

    fn hidden_sibling(&self, suffix: &str) -> OsString {
        OsString::from_iter([OsStr::new("."), &self.name, OsStr::new(suffix)])
    }

    /// Makes a file that only its owner can open. It fails if the name is taken, even by a link.
    fn create(&self, name: &OsStr) -> rustix::io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        rustix::fs::openat(&self.dir, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
    }

    /// The lock is a separate, private file: a lock on the file itself would be lost in the
    /// rename, and any reader could hold it.
    fn lock_file(&self) -> io::Result<File> {
        let name = self.hidden_sibling(".lock");
        match self.create(&name) {
            Ok(file) => self.set_owner(&file, None).map(|()| file),
            Err(Errno::EXIST) => {
                let flags = OFlags::RDWR | OFlags::NOFOLLOW | watch::READ_FLAGS;
                Ok(rustix::fs::openat(&self.dir, &name, flags, Mode::empty())?.into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Replaces the contents, and keeps the owner and mode.
    fn rewrite(&self, contents: &[u8], suffix: &str) -> io::Result<()> {
        let old = match self.stat()? {
            Some((FileType::RegularFile, stat)) => Some(stat),
            Some((FileType::Symlink, _)) | None => None,
            Some(_) => return Err(io::Error::other("it is not a regular file")),
        };
        let mode = old.map_or(NEW_FILE_MODE, |old| old.st_mode & 0o777);
        self.write(&self.hidden_sibling(suffix), contents, mode, |file| self.set_owner(file, old))
    }

    /// Writes a file under the name `temporary`, and renames it into place.
    pub fn write(
        &self,
        temporary: &OsStr,
        contents: &[u8],
        mode: u32,
        set_owner: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.replace(temporary, || {
            let mut file = self.create(temporary)?;
            file.write_all(contents)?;
            set_owner(&file)?;
            rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
            file.sync_all()
        })
    }

    /// Makes a symbolic link under the name `temporary`, and renames it into place.
    pub fn symlink(&self, temporary: &OsStr, target: &Path) -> io::Result<()> {
        self.replace(temporary, || Ok(rustix::fs::symlinkat(target, &self.dir, temporary)?))
    }

    fn replace(&self, temporary: &OsStr, make: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let discard = || rustix::fs::unlinkat(&self.dir, temporary, AtFlags::empty()).unwrap_or(());
        discard();
        make()
            .and_then(|()| Ok(rustix::fs::renameat(&self.dir, temporary, &self.dir, &self.name)?))
            .inspect_err(|_| discard())?;
        self.dir.sync_all()
    }

    fn set_owner(&self, file: &File, old: Option<Stat>) -> io::Result<()> {
        let dir = self.dir.metadata()?;
        let (user, group) = match old {
            Some(old) if old.st_uid != 0 || dir.uid() == 0 => (old.st_uid, old.st_gid),
            _ => (dir.uid(), dir.gid()),
        };
        // Only root may change the owner, and some file systems refuse. Write the file anyway.
        let _ = std::os::unix::fs::fchown(file, Some(user), Some(group));
        Ok(())
    }
}
