//! Replies of nearly the greatest size that DNS allows.

use super::dns::{self, HEADER};
use super::names::Name;

/// Each name in it has thousands of addresses. Names outside it get the usual replies.
pub const ZONE: &str = "large.example";

const SIZE: usize = 65_000;
/// An A record whose name is a compression pointer.
const RECORD_LEN: usize = 16;
const TRUNCATED: u8 = 0x02;

pub fn has_large_reply(query: &[u8]) -> bool {
    dns::question_name(query).is_some_and(|name| {
        let asks_for_a = query[HEADER + name.len()..].starts_with(&[0, dns::Type::A as u8]);
        asks_for_a && dns::ends_with(name, Name::new(ZONE).wire())
    })
}

/// Replaces `reply` with the whole reply, which only TCP can carry.
pub fn answer(query: &[u8], reply: &mut Vec<u8>) -> Option<()> {
    let start = usual_answer(query, reply)?;
    let mut record: [u8; RECORD_LEN] = *reply[start..].first_chunk()?;
    let opt = reply.split_off(start + RECORD_LEN);
    reply.truncate(start);
    let count = ((SIZE - start - opt.len()) / RECORD_LEN) as u16;
    for number in 0..count {
        record[RECORD_LEN - 2..].copy_from_slice(&number.to_be_bytes());
        reply.extend(record);
    }
    reply.extend(opt);
    set_answer_count(reply, count);
    Some(())
}

/// Replaces `reply` with the empty one that makes a UDP client ask over TCP.
pub fn truncated(query: &[u8], reply: &mut Vec<u8>) -> Option<()> {
    let start = usual_answer(query, reply)?;
    reply.drain(start..start + RECORD_LEN);
    reply[2] |= TRUNCATED;
    set_answer_count(reply, 0);
    Some(())
}

/// Writes the reply with one address, and returns where that record starts.
fn usual_answer(query: &[u8], reply: &mut Vec<u8>) -> Option<usize> {
    dns::answer(query, reply)?;
    Some(HEADER + dns::question_name(query)?.len() + 4)
}

fn set_answer_count(reply: &mut [u8], count: u16) {
    reply[6..8].copy_from_slice(&count.to_be_bytes());
}
