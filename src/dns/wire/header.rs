//! The twelve bytes that open a message.
//!
//! A buffer too short to hold a field reads as zero and ignores writes, so no caller can panic.

use super::{Rcode, Section, read_u16};

pub const LEN: usize = 12;

pub const OPCODE_QUERY: u8 = 0;
pub const OPCODE_NOTIFY: u8 = 4;

const ID: usize = 0;
const FLAGS: usize = 2;
const QUESTIONS: usize = 4;
const OPCODE_MASK: u16 = 0x7800;
const RCODE_MASK: u16 = 0x000f;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Flag {
    Response = 0x8000,
    Authoritative = 0x0400,
    Truncated = 0x0200,
    RecursionDesired = 0x0100,
    RecursionAvailable = 0x0080,
    Zero = 0x0040,
    AuthenticData = 0x0020,
    CheckingDisabled = 0x0010,
}

fn get(message: &[u8], at: usize) -> u16 {
    read_u16(message, at).unwrap_or(0)
}

pub(super) fn put(message: &mut [u8], at: usize, value: u16) {
    if let Some(field) = message.get_mut(at..at + 2) {
        field.copy_from_slice(&value.to_be_bytes());
    }
}

pub fn id(message: &[u8]) -> u16 {
    get(message, ID)
}

pub fn set_id(message: &mut [u8], id: u16) {
    put(message, ID, id);
}

pub fn flag(message: &[u8], flag: Flag) -> bool {
    get(message, FLAGS) & flag as u16 != 0
}

pub fn set_flag(message: &mut [u8], flag: Flag, on: bool) {
    let others = get(message, FLAGS) & !(flag as u16);
    put(message, FLAGS, if on { others | flag as u16 } else { others });
}

pub fn opcode(message: &[u8]) -> u8 {
    ((get(message, FLAGS) & OPCODE_MASK) >> 11) as u8
}

/// The lower four bits of the reply code. [`super::Message::rcode`] has all twelve.
pub fn rcode(message: &[u8]) -> Rcode {
    Rcode(get(message, FLAGS) & RCODE_MASK)
}

pub fn set_rcode(message: &mut [u8], rcode: Rcode) {
    put(message, FLAGS, get(message, FLAGS) & !RCODE_MASK | rcode.0 & RCODE_MASK);
}

pub fn questions(message: &[u8]) -> u16 {
    get(message, QUESTIONS)
}

pub fn set_questions(message: &mut [u8], count: u16) {
    put(message, QUESTIONS, count);
}

fn count_offset(section: Section) -> usize {
    6 + 2 * section as usize
}

pub fn count(message: &[u8], section: Section) -> u16 {
    get(message, count_offset(section))
}

pub fn set_count(message: &mut [u8], section: Section, count: u16) {
    put(message, count_offset(section), count);
}

pub(super) fn increment_count(message: &mut [u8], section: Section) {
    set_count(message, section, count(message, section).saturating_add(1));
}

/// The header of an empty reply: the query's ID, opcode, RD and CD, and no question yet.
pub(super) fn reply_to(query: &[u8], rcode: Rcode) -> [u8; LEN] {
    let kept = OPCODE_MASK | Flag::RecursionDesired as u16 | Flag::CheckingDisabled as u16;
    let mut header = [0; LEN];
    set_id(&mut header, id(query));
    put(&mut header, FLAGS, get(query, FLAGS) & kept | Flag::Response as u16);
    set_rcode(&mut header, rcode);
    header
}
