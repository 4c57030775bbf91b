//! Copying records from one message into another, for changes that would break compression pointers.
//!
//! Only the names in a record are read. The rest of its data is copied, however odd it is.

use std::collections::HashMap;

use super::message::{POINTER, skip_name};
use super::{Flag, MAX_MESSAGE, Malformed, Message, Record, RecordType, Section, header};

/// A compression pointer has 14 bits.
const MAX_POINTER: usize = 0x3fff;

/// A field of record data, up to and including the last name.
#[derive(Clone, Copy)]
enum RdataField {
    Bytes(usize),
    Text,
    /// A name that RFC 1035 allows to be compressed.
    Name,
    /// A name that must be written in full, though some servers compress it (RFC 3597 section 4).
    FullName,
}

fn fields(rtype: RecordType) -> &'static [RdataField] {
    use RdataField::{Bytes, FullName, Name, Text};
    match rtype.0 {
        // NS, MD, MF, CNAME, MB, MG, MR, PTR
        2..=5 | 7..=9 | 12 => &[Name],
        // SOA, MINFO
        6 | 14 => &[Name, Name],
        // MX
        15 => &[Bytes(2), Name],
        // RP
        17 => &[FullName, FullName],
        // AFSDB, RT, KX
        18 | 21 | 36 => &[Bytes(2), FullName],
        // SIG
        24 => &[Bytes(18), FullName],
        // PX
        26 => &[Bytes(2), FullName, FullName],
        // NXT, DNAME
        30 | 39 => &[FullName],
        // SRV
        33 => &[Bytes(6), FullName],
        // NAPTR
        35 => &[Bytes(4), Text, Text, Text, FullName],
        _ => &[],
    }
}

/// Calls `visit` with each field of a record's data and its offset. Returns the offset of the rest.
fn walk(
    message: &Message<'_>,
    record: &Record,
    mut visit: impl FnMut(RdataField, usize, &[u8]) -> Result<(), Malformed>,
) -> Result<usize, Malformed> {
    let (bytes, mut at) = (&message.bytes()[..record.end], record.rdata().start);
    for &field in fields(record.rtype) {
        let end = match field {
            RdataField::Bytes(count) => at + count,
            RdataField::Text => at + 1 + usize::from(*bytes.get(at).ok_or(Malformed)?),
            RdataField::Name | RdataField::FullName => skip_name(bytes, at).ok_or(Malformed)?,
        };
        visit(field, at, bytes.get(at..end).ok_or(Malformed)?)?;
        at = end;
    }
    Ok(at)
}

impl Message<'_> {
    /// A record's owner and data, with the names in both written in full. Data that does not have
    /// its type's form is returned as it is.
    pub fn uncompressed(&self, record: &Record) -> Result<(Vec<u8>, Vec<u8>), Malformed> {
        let mut data = Vec::new();
        let walked = walk(self, record, |field, at, bytes| {
            match field {
                RdataField::Bytes(_) | RdataField::Text => data.extend_from_slice(bytes),
                RdataField::Name | RdataField::FullName => data.extend(self.raw_name_at(at)?),
            }
            Ok(())
        });
        let rest = walked.unwrap_or_else(|Malformed| {
            data.clear();
            record.rdata().start
        });
        data.extend_from_slice(&self.bytes()[rest..record.end]);
        Ok((self.raw_name_at(record.start)?, data))
    }
}

/// Writes a message from the records of others. They must be added in section order.
pub struct Rebuilder {
    bytes: Vec<u8>,
    /// Where each name that has been written, and each of its suffixes, begins.
    names: HashMap<Vec<u8>, u16>,
    is_full: bool,
}

impl Rebuilder {
    /// Starts with the header and question of `message`.
    pub fn new(message: &Message<'_>) -> Self {
        let mut bytes = message.bytes()[..message.question_end()].to_vec();
        Section::ALL.into_iter().for_each(|section| header::set_count(&mut bytes, section, 0));
        let mut rebuilder = Self { bytes, names: HashMap::new(), is_full: false };
        if header::questions(message.bytes()) == 1
            && let Ok(name) = message.raw_name_at(header::LEN)
        {
            rebuilder.note_suffixes(&name, name.len() - 1, header::LEN);
        }
        rebuilder
    }

    /// Adds a record of `source`. If the message is full, drops the record and sets TC.
    pub fn copy(&mut self, source: &Message<'_>, record: &Record) -> Result<(), Malformed> {
        if self.is_full && record.rtype != RecordType::OPT {
            return Ok(());
        }
        let (start, data) = (self.bytes.len(), record.rdata());
        self.push_compressed(&source.raw_name_at(record.start)?);
        self.bytes.extend_from_slice(&source.bytes()[record.fields..data.start]);
        let data_start = self.bytes.len();
        let rest = walk(source, record, |field, at, bytes| {
            match field {
                RdataField::Bytes(_) | RdataField::Text => self.bytes.extend_from_slice(bytes),
                RdataField::Name => self.push_compressed(&source.raw_name_at(at)?),
                RdataField::FullName => {
                    let name = source.raw_name_at(at)?;
                    self.note_suffixes(&name, name.len() - 1, self.bytes.len());
                    self.bytes.extend_from_slice(&name);
                }
            }
            Ok(())
        })?;
        self.bytes.extend_from_slice(&source.bytes()[rest..data.end]);
        if self.bytes.len() > MAX_MESSAGE {
            self.bytes.truncate(start);
            self.is_full = true;
            header::set_flag(&mut self.bytes, Flag::Truncated, true);
        } else {
            let length = (self.bytes.len() - data_start) as u16;
            self.bytes[data_start - 2..data_start].copy_from_slice(&length.to_be_bytes());
            header::increment_count(&mut self.bytes, record.section);
        }
        Ok(())
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }

    fn push_compressed(&mut self, name: &[u8]) {
        let known = label_offsets(name).find_map(|at| Some((at, *self.names.get(&name[at..])?)));
        let new_len = known.map_or(name.len() - 1, |(at, _)| at);
        self.note_suffixes(name, new_len, self.bytes.len());
        self.bytes.extend_from_slice(&name[..new_len]);
        match known {
            Some((_, offset)) => {
                self.bytes.extend((u16::from(POINTER) << 8 | offset).to_be_bytes())
            }
            None => self.bytes.push(0),
        }
    }

    /// Notes the suffixes that begin in the first `len` bytes of a name written at `offset`.
    fn note_suffixes(&mut self, name: &[u8], len: usize, offset: usize) {
        for at in label_offsets(name).take_while(|&at| at < len && offset + at <= MAX_POINTER) {
            self.names.entry(name[at..].to_vec()).or_insert((offset + at) as u16);
        }
    }
}

/// Where each label of an uncompressed name begins.
fn label_offsets(name: &[u8]) -> impl Iterator<Item = usize> {
    let next = |&at: &usize| Some(at + 1 + usize::from(*name.get(at)?));
    std::iter::successors(Some(0), next).take_while(|&at| name.get(at).is_some_and(|&len| len > 0))
}

/// Decompresses the names that must not be compressed (RFC 2782). `None` if there are none.
pub fn expand_names(message: &Message<'_>) -> Option<Vec<u8>> {
    let is_compressed = |record: Record| {
        let mut found = false;
        let walked = walk(message, &record, |field, at, bytes| {
            found |= matches!(field, RdataField::FullName) && message.raw_name_at(at)? != bytes;
            Ok(())
        });
        walked.is_ok() && found
    };
    if message.is_signed() || !message.records().any(is_compressed) {
        return None;
    }
    let mut rebuilder = Rebuilder::new(message);
    message.records().try_for_each(|record| rebuilder.copy(message, &record)).ok()?;
    Some(rebuilder.finish())
}
