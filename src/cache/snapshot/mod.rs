//! The form in which a cache is saved, and passed to a successor.
//!
//! ```text
//! snapshot   MAGIC, VERSION (2), a frame with the stamp, frames of records, an empty frame
//! frame      length (4), the start of the contents' SHA-256 (8), contents
//! stamp      boot ID (16), milliseconds since boot (8), milliseconds since 1970 (8)
//! record     block (8), scope (8), age in milliseconds (8), TTL (4), DO and CD (1), standing (1),
//!            and then upstream, selectors and reply, each after its length (2)
//! ```
//!
//! Numbers are big-endian. Any change to this needs a new `VERSION`.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod record;
mod stamp;

use std::io::{self, Read, Write};

use ring::digest::{SHA256, digest};

pub use self::record::Record;
pub use self::stamp::Stamp;

const MAGIC: &[u8; 12] = b"unloop-cache";
const VERSION: u16 = 1;
/// A frame ends with the batch that takes it over this size.
const FRAME: usize = 64 << 10;
/// More than a whole batch of the largest records.
const MAX_FRAME: u32 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not a cache of unloop's")]
    Foreign,
    #[error("it has version {0}, and this unloop reads version {VERSION}")]
    Version(u16),
    #[error("it is damaged")]
    Damaged,
    #[error("it is cut short")]
    CutShort,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutShort } else { Self::Io(error) }
    }
}

/// The start of a SHA-256 digest, so the same in every process and release.
pub fn checksum(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes).as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
}

pub struct Writer<W> {
    output: W,
    frame: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W, stamp: Stamp) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &VERSION.to_be_bytes()].concat())?;
        let mut writer = Self { output, frame: stamp.encode() };
        writer.end_frame()?;
        Ok(writer)
    }

    /// It does no I/O, so it may be called under a lock.
    pub fn push(&mut self, record: &Record<'_>) {
        record.encode(&mut self.frame);
    }

    pub fn end_batch(&mut self) -> io::Result<()> {
        if self.frame.len() >= FRAME { self.end_frame() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if !self.frame.is_empty() {
            self.end_frame()?;
        }
        self.end_frame()
    }

    fn end_frame(&mut self) -> io::Result<()> {
        let (length, sum) = (self.frame.len() as u32, checksum(&self.frame));
        self.output.write_all(&[&length.to_be_bytes()[..], &sum.to_be_bytes()].concat())?;
        self.output.write_all(&self.frame)?;
        self.frame.clear();
        Ok(())
    }
}

/// Holds one frame at a time.
pub struct Reader<R> {
    input: R,
    frame: Vec<u8>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<(Self, Stamp), ReadError> {
        let mut reader = Self { input, frame: Vec::new() };
        if reader.array()? != *MAGIC {
            return Err(ReadError::Foreign);
        }
        match u16::from_be_bytes(reader.array()?) {
            VERSION => reader.next_frame()?,
            other => return Err(ReadError::Version(other)),
        }
        let stamp = Stamp::decode(Fields(&reader.frame)).ok_or(ReadError::Damaged)?;
        Ok((reader, stamp))
    }

    /// After an error, the records that were shown are still sound.
    pub fn for_each(mut self, mut visit: impl FnMut(Record<'_>)) -> Result<(), ReadError> {
        loop {
            self.next_frame()?;
            if self.frame.is_empty() {
                return Ok(());
            }
            let mut fields = Fields(&self.frame);
            while !fields.0.is_empty() {
                visit(Record::decode(&mut fields).ok_or(ReadError::Damaged)?);
            }
        }
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map(|()| bytes)
    }

    fn next_frame(&mut self) -> Result<(), ReadError> {
        let (length, sum) = (u32::from_be_bytes(self.array()?), u64::from_be_bytes(self.array()?));
        if length > MAX_FRAME {
            return Err(ReadError::Damaged);
        }
        self.frame.clear();
        if (&mut self.input).take(length.into()).read_to_end(&mut self.frame)? < length as usize {
            return Err(ReadError::CutShort);
        }
        if checksum(&self.frame) == sum { Ok(()) } else { Err(ReadError::Damaged) }
    }
}

/// What is left to read of a frame.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn after_length(&mut self) -> Option<&'a [u8]> {
        let length = u16::from_be_bytes(self.array()?);
        self.0.split_off(..usize::from(length))
    }
}
