//! A synthetic DNS in which every answer follows from its question, so that any reply can be
//! checked at next to no cost. It shares no code with the product.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::names::{Name, mix};

/// No query or reply here is longer.
pub const MAX_MESSAGE: usize = 512;

pub const HEADER: usize = 12;
const OPCODE_AND_RD: u8 = 0x79;
const TTL: u32 = 3600;
const OPT: [u8; 11] = [0, 0, 41, 0x04, 0xd0, 0, 0, 0, 0, 0, 0];
const POINTER_TO_QUESTION: [u8; 2] = [0xc0, HEADER as u8];
const ROOT_SOA: &[u8] = b"\0\0\x06\0\x01\0\0\x0e\x10\0\x16\0\0\
    \0\0\0\x01\0\0\x0e\x10\0\0\x0e\x10\0\0\x0e\x10\0\0\x0e\x10";
/// With a TTL and a minimum of 900 s.
const SHORTER_ROOT_SOA: &[u8] = b"\0\0\x06\0\x01\0\0\x03\x84\0\x16\0\0\
    \0\0\0\x01\0\0\x0e\x10\0\0\x0e\x10\0\0\x0e\x10\0\0\x03\x84";

const NOERROR: u8 = 0;
const SERVFAIL: u8 = 2;
const NXDOMAIN: u8 = 3;
const REFUSED: u8 = 5;

#[derive(Clone, Copy)]
pub enum Type {
    A = 1,
    Aaaa = 28,
}

#[derive(Clone, Copy, Debug)]
enum Answer {
    Address(IpAddr),
    NoData,
    NoSuchName,
}

impl Answer {
    /// What an upstream with another view says: a quarter of the names do not exist, and the rest
    /// have other addresses.
    fn different(self) -> Self {
        match self {
            Self::Address(IpAddr::V4(address)) if address.to_bits() % 4 != 0 => {
                Self::Address(Ipv4Addr::from_bits(address.to_bits() ^ 1).into())
            }
            Self::Address(IpAddr::V6(address)) if address.to_bits() % 4 != 0 => {
                Self::Address(Ipv6Addr::from_bits(address.to_bits() ^ 1).into())
            }
            Self::Address(_) => Self::NoSuchName,
            Self::NoData | Self::NoSuchName => self,
        }
    }
}

/// Every name has one address of each family, but for the misses of a pod's search list: under
/// `cluster.local`, only `svc-*.NAMESPACE.svc.cluster.local` exists.
fn expected_answer(name: &[u8], record_type: u16) -> Answer {
    if ends_with(name, b"\x07cluster\x05local\0") {
        let after_label = |at: usize| at + 1 + name.get(at).map_or(0, |&len| usize::from(len));
        let rest = name.get(after_label(after_label(0))..).unwrap_or_default();
        if !(name[1..].starts_with(b"svc-") && rest == b"\x03svc\x07cluster\x05local\0") {
            return Answer::NoSuchName;
        }
    }
    let hash = hash(name);
    match record_type {
        1 => Answer::Address(Ipv4Addr::from_bits(10 << 24 | hash as u32 >> 8).into()),
        28 => Answer::Address(Ipv6Addr::from_bits(0xfd << 120 | u128::from(hash)).into()),
        _ => Answer::NoData,
    }
}

/// Compares names in wire format, ignoring case.
pub fn ends_with(name: &[u8], suffix: &[u8]) -> bool {
    let start = name.len().checked_sub(suffix.len());
    start.is_some_and(|start| name[start..].eq_ignore_ascii_case(suffix))
}

/// Hashes a name in wire format, ignoring case.
pub fn hash(name: &[u8]) -> u64 {
    let (words, tail) = name.as_chunks::<8>();
    let last = tail.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let ignoring_case = |word: u64| word | 0x2020_2020_2020_2020;
    let words = words.iter().map(|word| u64::from_le_bytes(*word)).chain([last]);
    words.fold(0, |hash, word| mix(hash ^ ignoring_case(word)))
}

/// Replaces `reply` with the reply to `query`, unless that is malformed.
pub fn answer(query: &[u8], reply: &mut Vec<u8>) -> Option<()> {
    answer_with(query, reply, |answer| answer, ROOT_SOA)
}

/// As [`answer`], for an upstream that has another view of every name.
pub fn answer_differently(query: &[u8], reply: &mut Vec<u8>) -> Option<()> {
    answer_with(query, reply, Answer::different, SHORTER_ROOT_SOA)
}

fn answer_with(
    query: &[u8],
    reply: &mut Vec<u8>,
    view: impl Fn(Answer) -> Answer,
    soa: &[u8],
) -> Option<()> {
    let name_end = skip_name(query, HEADER)?;
    let [type_high, type_low, _, _] = *query.get(name_end..)?.first_chunk()?;
    let answer =
        view(expected_answer(&query[HEADER..name_end], u16::from_be_bytes([type_high, type_low])));
    let edns = query[11] != 0;
    let (code, answers) = match answer {
        Answer::Address(_) => (NOERROR, 1),
        Answer::NoData => (NOERROR, 0),
        Answer::NoSuchName => (NXDOMAIN, 0),
    };
    reply.clear();
    reply.extend_from_slice(&query[..name_end + 4]);
    let flags = 0x80 | query[2] & OPCODE_AND_RD;
    let header = [flags, 0x80 | code, 0, 1, 0, answers, 0, 1 - answers, 0, u8::from(edns)];
    reply[2..HEADER].copy_from_slice(&header);

    let mut put_record = |data: &[u8]| {
        reply.extend(POINTER_TO_QUESTION);
        reply.extend([type_high, type_low, 0, 1]);
        reply.extend(TTL.to_be_bytes());
        reply.extend([0, data.len() as u8]);
        reply.extend(data);
    };
    match answer {
        Answer::Address(IpAddr::V4(address)) => put_record(&address.octets()),
        Answer::Address(IpAddr::V6(address)) => put_record(&address.octets()),
        Answer::NoData | Answer::NoSuchName => reply.extend(soa),
    }
    if edns {
        reply.extend(OPT);
    }
    Some(())
}

/// In wire format.
pub fn question_name(message: &[u8]) -> Option<&[u8]> {
    Some(&message[HEADER..skip_name(message, HEADER)?])
}

/// Whether a reply's code is neither an answer nor a denial.
pub fn is_error(reply: &[u8]) -> bool {
    reply.get(3).is_some_and(|flags| !matches!(flags & 0x0f, NOERROR | NXDOMAIN))
}

fn skip_name(message: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match *message.get(at)? {
            0 => return Some(at + 1),
            len => at += 1 + usize::from(len),
        }
    }
}

/// Appends a message to a TCP stream.
pub fn frame(message: &[u8], stream: &mut Vec<u8>) {
    stream.extend_from_slice(&(message.len() as u16).to_be_bytes());
    stream.extend_from_slice(message);
}

/// Takes every complete message off the front of a TCP stream.
pub fn unframe(stream: &mut Vec<u8>, mut each: impl FnMut(&[u8])) {
    let mut rest = &stream[..];
    while let Some((len, body)) = rest.split_first_chunk()
        && let Some((message, after)) = body.split_at_checked(u16::from_be_bytes(*len).into())
    {
        each(message);
        rest = after;
    }
    stream.drain(..stream.len() - rest.len());
}

pub fn id(message: &[u8]) -> Option<u16> {
    message.first_chunk().copied().map(u16::from_be_bytes)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Right,
    /// SERVFAIL or REFUSED: no answer, but not a wrong one.
    Failed,
    Wrong,
}

/// A query, and the answer that it must get.
#[derive(Clone, Copy)]
pub struct Query {
    buffer: [u8; Self::MAX_LEN],
    len: usize,
    name_end: usize,
    expected: Answer,
}

impl Query {
    pub const MAX_LEN: usize = HEADER + Name::MAX_LEN + 4 + OPT.len();

    pub fn new(name: &Name, record_type: Type) -> Self {
        let name = name.wire();
        let name_end = HEADER + name.len();
        let mut buffer = [0; Self::MAX_LEN];
        buffer[2..6].copy_from_slice(&[1, 0, 0, 1]);
        buffer[HEADER..name_end].copy_from_slice(name);
        buffer[name_end..][..4].copy_from_slice(&[0, record_type as u8, 0, 1]);
        Self {
            buffer,
            len: name_end + 4,
            name_end,
            expected: expected_answer(name, record_type as u16),
        }
    }

    pub fn a(name: &Name) -> Self {
        Self::new(name, Type::A)
    }

    /// For a name that the server answers itself.
    pub fn local(name: &str, address: Ipv4Addr) -> Self {
        Self { expected: Answer::Address(address.into()), ..Self::a(&Name::new(name)) }
    }

    /// The same query, for which the reply of [`answer_differently`] is the right one.
    pub fn expecting_different_answer(self) -> Self {
        Self { expected: self.expected.different(), ..self }
    }

    pub fn with_edns(mut self) -> Self {
        self.buffer[11] = 1;
        self.buffer[self.len..][..OPT.len()].copy_from_slice(&OPT);
        self.len += OPT.len();
        self
    }

    pub fn with_id(mut self, id: u16) -> Self {
        self.buffer[..2].copy_from_slice(&id.to_be_bytes());
        self
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    pub fn check_reply(&self, reply: &[u8]) -> Verdict {
        match reply.first_chunk::<HEADER>() {
            // The ID is ours, QR is set, and TC and the opcode are clear.
            Some(header) if id(header) == id(self.bytes()) && header[2] & 0xfa == 0x80 => {
                match header[3] & 0x0f {
                    SERVFAIL | REFUSED => Verdict::Failed,
                    code if self.is_answered_by(code, reply) == Some(true) => Verdict::Right,
                    _ => Verdict::Wrong,
                }
            }
            _ => Verdict::Wrong,
        }
    }

    fn is_answered_by(&self, code: u8, reply: &[u8]) -> Option<bool> {
        let question = &self.buffer[HEADER..self.name_end + 4];
        let (name, type_and_class) = question.split_last_chunk::<4>()?;
        let record = reply[HEADER..].strip_prefix(question)?;
        let has_opt_if_asked = reply[10..HEADER] == self.buffer[10..HEADER];
        if !has_opt_if_asked {
            return Some(false);
        }
        let counts = &reply[4..8];
        let address = match self.expected {
            Answer::Address(address) => address,
            Answer::NoData => return Some(code == NOERROR && counts == [0, 1, 0, 0]),
            Answer::NoSuchName => return Some(code == NXDOMAIN && counts == [0, 1, 0, 0]),
        };
        let record = record.strip_prefix(&POINTER_TO_QUESTION).or(record.strip_prefix(name))?;
        let (ttl, data) = record.strip_prefix(type_and_class)?.split_first_chunk()?;
        let holds = |octets: &[u8]| {
            data.strip_prefix(&[0, octets.len() as u8]).is_some_and(|it| it.starts_with(octets))
        };
        let right_address = match address {
            IpAddr::V4(address) => holds(&address.octets()),
            IpAddr::V6(address) => holds(&address.octets()),
        };
        let right_ttl = u32::from_be_bytes(*ttl) <= TTL;
        Some(code == NOERROR && counts == [0, 1, 0, 1] && right_ttl && right_address)
    }

    /// Describes a wrong reply well enough to debug it.
    pub fn describe_mismatch(&self, reply: &[u8]) -> String {
        let reply = data_encoding::HEXLOWER.encode(reply);
        format!("`{self}` should give {:?}, but the reply was {reply}", self.expected)
    }
}

/// As a line of a dnsperf data file.
impl fmt::Display for Query {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = &self.buffer[HEADER..self.name_end];
        while let [len @ 1..=255, tail @ ..] = rest {
            let (label, after) = tail.split_at(usize::from(*len));
            write!(out, "{}.", label.escape_ascii())?;
            rest = after;
        }
        out.write_str(if self.buffer[self.name_end + 1] == Type::A as u8 { " A" } else { " AAAA" })
    }
}
