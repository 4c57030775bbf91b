//! Finding the records of a message without decoding them.

use std::ops::Range;

use super::name::{MAX_LABEL, MAX_NAME};
use super::{Edns, Name, NameRef, Rcode, RecordType, header, read_u16};

pub(super) const POINTER: u8 = 0xc0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the DNS message is malformed")]
pub struct Malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Answer,
    Authority,
    Additional,
}

impl Section {
    pub const ALL: [Self; 3] = [Self::Answer, Self::Authority, Self::Additional];
}

/// Where one record lies in its message.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub section: Section,
    pub rtype: RecordType,
    pub ttl: u32,
    /// The offset of the owner name.
    pub start: usize,
    /// The offset of the type, which class, TTL and data length follow.
    pub(super) fields: usize,
    pub end: usize,
}

impl Record {
    const FIELDS_LEN: usize = 10;

    pub fn class_offset(&self) -> usize {
        self.fields + 2
    }

    pub fn ttl_offset(&self) -> usize {
        self.fields + 4
    }

    pub fn rdata(&self) -> Range<usize> {
        self.fields + Self::FIELDS_LEN..self.end
    }

    /// Overwrites the TTL, in the message that this record was read from.
    pub fn set_ttl(&self, message: &mut [u8], ttl: u32) {
        if let Some(field) = message.get_mut(self.ttl_offset()..self.ttl_offset() + 4) {
            field.copy_from_slice(&ttl.to_be_bytes());
        }
    }

    pub fn is_additional_address(&self) -> bool {
        self.section == Section::Additional
            && matches!(self.rtype, RecordType::A | RecordType::AAAA)
    }

    /// Whether this is a TSIG or SIG(0) record, which signs the exact bytes before it.
    pub fn signs_message(&self, message: &[u8]) -> bool {
        self.section == Section::Additional
            && (self.rtype == RecordType::TSIG
                || self.rtype == RecordType::SIG
                    && read_u16(message, self.rdata().start) == Some(0))
    }

    fn read(message: &[u8], start: usize, section: Section) -> Option<Self> {
        let fields = skip_name(message, start)?;
        let &[t0, t1, _, _, a, b, c, d, l0, l1] = message.get(fields..)?.first_chunk()?;
        let end = fields + Self::FIELDS_LEN + usize::from(u16::from_be_bytes([l0, l1]));
        let rtype = RecordType(u16::from_be_bytes([t0, t1]));
        let ttl = u32::from_be_bytes([a, b, c, d]);
        (end <= message.len()).then_some(Self { section, rtype, ttl, start, fields, end })
    }
}

/// A message whose question and records all lie within its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    bytes: &'a [u8],
    question_end: usize,
    opt: Option<Record>,
    last: Option<Record>,
}

impl<'a> Message<'a> {
    /// Checks the framing of a message with at most one question and one OPT.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let question_end = match header::questions(bytes) {
            0 => header::LEN,
            1 => skip_name(bytes, header::LEN).ok_or(Malformed)? + 4,
            _ => return Err(Malformed),
        };
        Self::after_question(bytes, question_end)
    }

    #[inline]
    pub(super) fn after_question(bytes: &'a [u8], question_end: usize) -> Result<Self, Malformed> {
        if question_end > bytes.len() {
            return Err(Malformed);
        }
        let mut message = Self { bytes, question_end, opt: None, last: None };
        for section in Section::ALL {
            for _ in 0..header::count(bytes, section) {
                let record = Record::read(bytes, message.end(), section).ok_or(Malformed)?;
                if record.rtype == RecordType::OPT
                    && (section != Section::Additional || message.opt.replace(record).is_some())
                {
                    return Err(Malformed);
                }
                message.last = Some(record);
            }
        }
        Ok(message)
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn question_end(&self) -> usize {
        self.question_end
    }

    /// The offset after the last record. Anything beyond it is padding.
    pub fn end(&self) -> usize {
        self.last.map_or(self.question_end, |record| record.end)
    }

    pub fn records(&self) -> impl Iterator<Item = Record> + use<'a> {
        let (bytes, mut at) = (self.bytes, self.question_end);
        let [answers, authorities, additionals] =
            Section::ALL.map(|section| usize::from(header::count(bytes, section)));
        (0..answers + authorities + additionals).map_while(move |index| {
            let passed =
                usize::from(index >= answers) + usize::from(index >= answers + authorities);
            Record::read(bytes, at, Section::ALL[passed]).inspect(|record| at = record.end)
        })
    }

    pub fn opt(&self) -> Option<Record> {
        self.opt
    }

    pub fn edns(&self) -> Option<Edns<'a>> {
        Edns::read(self.bytes, self.opt?)
    }

    pub fn rcode(&self) -> Rcode {
        let upper = self.opt.map_or(0, |opt| (opt.ttl >> 24) as u16);
        Rcode(upper << 4 | header::rcode(self.bytes).0)
    }

    /// The response code of raw bytes. Parses them only if an OPT record may hold the upper bits.
    #[inline]
    pub fn rcode_of(bytes: &[u8]) -> Rcode {
        let may_have_opt = header::count(bytes, Section::Additional) > 0;
        let message = may_have_opt.then(|| Message::parse(bytes).ok()).flatten();
        message.map_or_else(|| header::rcode(bytes), |message| message.rcode())
    }

    /// Whether a TSIG or SIG(0) record covers the message, so that it must be relayed as it is.
    pub fn is_signed(&self) -> bool {
        self.last.is_some_and(|record| record.signs_message(self.bytes))
    }

    /// The name at an offset, such as a record's `start`, with compression undone.
    pub fn name_at(&self, at: usize) -> Result<Name, Malformed> {
        // Length bytes are at most 63, below every letter, so they pass through unchanged.
        self.raw_name_at(at).map(|name| NameRef(&name.to_ascii_lowercase()).to_name())
    }

    /// Like [`Self::name_at`], but returns wire bytes in their original letter case.
    pub(super) fn raw_name_at(&self, mut at: usize) -> Result<Vec<u8>, Malformed> {
        let mut name = Vec::new();
        // Pointers may only lead backwards, which rules out cycles.
        let mut floor = at;
        while name.len() < MAX_NAME {
            match *self.bytes.get(at).ok_or(Malformed)? {
                0 => {
                    name.push(0);
                    return Ok(name);
                }
                POINTER.. => {
                    at = usize::from(read_u16(self.bytes, at).ok_or(Malformed)? & 0x3fff);
                    if at >= floor {
                        break;
                    }
                    floor = at;
                }
                length if usize::from(length) <= MAX_LABEL => {
                    let end = at + 1 + usize::from(length);
                    name.extend_from_slice(self.bytes.get(at..end).ok_or(Malformed)?);
                    at = end;
                }
                _ => break,
            }
        }
        Err(Malformed)
    }
}

/// The offset after the name that starts at `start`.
#[inline]
pub(super) fn skip_name(message: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    while at - start < MAX_NAME {
        match *message.get(at)? {
            0 => return Some(at + 1),
            POINTER.. => {
                return (usize::from(read_u16(message, at)? & 0x3fff) < start).then_some(at + 2);
            }
            length if usize::from(length) <= MAX_LABEL => at += 1 + usize::from(length),
            _ => return None,
        }
    }
    None
}

/// Removes the OPT record and anything after the last record.
///
/// Records after the OPT move, which would break compression pointers among them. So their owner
/// names are written in full, and those whose data may hold pointers are dropped.
pub fn strip_opt(bytes: &mut Vec<u8>) -> Result<(), Malformed> {
    let message = Message::parse(bytes)?;
    let Some(opt) = message.opt() else {
        let end = message.end();
        bytes.truncate(end);
        return Ok(());
    };
    let mut count = header::count(bytes, Section::Additional) - 1;
    let mut moved = Vec::new();
    if opt.end < message.end() {
        for record in message.records().filter(|record| record.start > opt.start) {
            let owner = message.name_at(record.start).ok().filter(|_| has_no_names(record.rtype));
            let Some(owner) = owner else {
                count -= 1;
                continue;
            };
            moved.extend_from_slice(owner.as_ref().wire());
            moved.extend_from_slice(&bytes[record.fields..record.end]);
        }
    }
    bytes.truncate(opt.start);
    bytes.extend_from_slice(&moved);
    header::set_count(bytes, Section::Additional, count);
    Ok(())
}

/// Whether the data of this type is free of compression pointers (RFC 3597 section 4).
fn has_no_names(rtype: RecordType) -> bool {
    !matches!(rtype.0, 2..=9 | 12 | 14 | 15 | 17 | 18 | 21 | 24 | 26 | 30 | 33 | 35)
}
