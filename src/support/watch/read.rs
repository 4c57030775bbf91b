//! Reading a file without trusting what its path leads to.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::Context;
use rustix::fs::{Mode, OFlags};

/// For certificates, keys, tokens and the like.
const SMALL_FILE: u64 = 16 << 20;

/// Opening a pipe this way does not wait for a writer.
pub const READ_FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Reads a regular file of at most `limit` bytes. A pipe or a device never blocks the caller.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_open(rustix::fs::open(path, READ_FLAGS, Mode::empty())?.into(), limit)
}

/// Reads a file of at most [`SMALL_FILE`] bytes, and names it in any error.
pub fn read_small(path: &Path) -> anyhow::Result<Vec<u8>> {
    read(path, SMALL_FILE).with_context(|| format!("cannot read {}", path.display()))
}

/// Whether an error comes from the machine's state, such as a lack of descriptors, and not the file.
pub fn may_pass(error: &io::Error) -> bool {
    use libc::{EINTR, EIO, EMFILE, ENFILE, ENOMEM, ESTALE};
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM | EIO | ESTALE | EINTR))
}

/// As [`read`], for a file that was opened with [`READ_FLAGS`].
pub fn read_open(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a directory"));
    }
    if !metadata.is_file() && !is_null_device(&metadata) {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > limit {
        return Err(too_large(limit));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    // The file may be growing.
    file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(too_large(limit)) } else { Ok(bytes) }
}

/// A link to `/dev/null`, or a mount of it, is the usual way to blank a file.
fn is_null_device(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device()
        && std::fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == metadata.rdev())
}

fn too_large(limit: u64) -> io::Error {
    let size = match limit >> 20 {
        0 => format!("{limit} bytes"),
        mebibytes => format!("{mebibytes} MiB"),
    };
    io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {size}"))
}
