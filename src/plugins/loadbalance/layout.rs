//! Where a reply's addresses are, so that they can be swapped in place.
//!
//! Only the TTL and data are swapped, between records with the same owner and type. Owner names do
//! not move, so every compression pointer stays valid.

use std::net::IpAddr;

use smallvec::SmallVec;

use crate::chain::ShuffledSet;
use crate::dns::wire::{Message, Name, Record, RecordType, Section};

/// The TTL and the data length, which precede the address.
const BEFORE_ADDRESS: usize = 6;
/// A name has at most 127 labels, each of which a pointer may lead to.
const MAX_STEPS: usize = 255;

/// The order of records in a section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Alias,
    Other,
    Address,
    MailExchanger,
}

impl Rank {
    /// `None` for records whose position does not matter.
    pub fn of(rtype: RecordType) -> Option<Self> {
        match rtype {
            RecordType::OPT | RecordType::RRSIG => None,
            RecordType::CNAME | RecordType::DNAME => Some(Self::Alias),
            RecordType::A | RecordType::AAAA => Some(Self::Address),
            RecordType::MX => Some(Self::MailExchanger),
            _ => Some(Self::Other),
        }
    }
}

/// The movable part of one address record.
#[derive(Clone, Copy)]
struct AddressSlot {
    /// The offset of the first record of its set.
    set: u32,
    ttl_offset: u32,
    address_len: u8,
}

#[derive(Default)]
pub struct Layout {
    /// Enough for 2 KiB of addresses without allocating.
    slots: SmallVec<[AddressSlot; 128]>,
    pub out_of_order: bool,
    pub several_exchangers: bool,
}

impl Layout {
    /// Finds no addresses in a reply that is malformed, or signed and so must not be changed.
    pub fn read(&mut self, reply: &[u8]) {
        self.slots.clear();
        let Some(message) = Message::parse(reply).ok().filter(|m| !m.is_signed()) else { return };
        let mut previous: Option<(Section, Rank)> = None;
        let mut set: Option<Record> = None;
        for record in message.records() {
            let Some(rank) = Rank::of(record.rtype) else { continue };
            let position = Some((record.section, rank));
            self.out_of_order |= position < previous;
            self.several_exchangers |= position == previous && rank == Rank::MailExchanger;
            previous = position;

            let address_len = match (record.rtype, record.rdata().len()) {
                (RecordType::A, 4) => 4,
                (RecordType::AAAA, 16) => 16,
                _ => continue,
            };
            let first = set.filter(|first| same_set(reply, first, &record)).unwrap_or(record);
            set = Some(first);
            let ttl_offset = record.ttl_offset() as u32;
            self.slots.push(AddressSlot { set: first.start as u32, ttl_offset, address_len });
        }
    }

    /// The sets that have more than one address.
    pub fn address_sets(&self) -> impl Iterator<Item = AddressSet<'_>> {
        self.slots.chunk_by(|a, b| a.set == b.set).filter(|set| set.len() > 1).map(AddressSet)
    }
}

/// Address records with one owner and type.
pub struct AddressSet<'a>(&'a [AddressSlot]);

impl AddressSet<'_> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn owner(&self, reply: &[u8]) -> Option<Name> {
        Message::parse(reply).ok()?.name_at(self.0[0].set as usize).ok()
    }

    pub fn address(&self, reply: &[u8], index: usize) -> Option<IpAddr> {
        let data = &reply[self.span(index)][BEFORE_ADDRESS..];
        <[u8; 4]>::try_from(data)
            .map(IpAddr::from)
            .or(<[u8; 16]>::try_from(data).map(IpAddr::from))
            .ok()
    }

    pub fn swap(&self, reply: &mut [u8], a: usize, b: usize) {
        // The spans overlap only if `a` is `b`.
        if let Ok([a, b]) = reply.get_disjoint_mut([self.span(a), self.span(b)]) {
            a.swap_with_slice(b);
        }
    }

    pub fn shuffled(&self) -> ShuffledSet {
        let ttl_offsets = self.0.iter().map(|slot| slot.ttl_offset as usize).collect();
        ShuffledSet { ttl_offsets, address_length: self.0[0].address_len }
    }

    fn span(&self, index: usize) -> std::ops::Range<usize> {
        let AddressSlot { ttl_offset, address_len, .. } = self.0[index];
        ttl_offset as usize..ttl_offset as usize + BEFORE_ADDRESS + usize::from(address_len)
    }
}

fn same_set(reply: &[u8], a: &Record, b: &Record) -> bool {
    (a.section, a.rtype) == (b.section, b.rtype)
        && same_name(reply, a.start, b.start).unwrap_or(false)
}

/// Compares the names at two offsets, stopping early if both lead to the same offset.
fn same_name(reply: &[u8], mut a: usize, mut b: usize) -> Option<bool> {
    let target = |at: usize| match *reply.get(at..)? {
        [high @ 0xc0..=0xff, low, ..] => Some(usize::from(u16::from_be_bytes([high & 0x3f, low]))),
        _ => None,
    };
    let label = |at: usize| reply.get(at..=at + usize::from(*reply.get(at)?));
    for _ in 0..MAX_STEPS {
        match (target(a), target(b)) {
            _ if a == b => return Some(true),
            (None, None) => {
                let (left, right) = (label(a)?, label(b)?);
                if left == [0] || !left.eq_ignore_ascii_case(right) {
                    return Some(left == right);
                }
                (a, b) = (a + left.len(), b + right.len());
            }
            (left, right) => (a, b) = (left.unwrap_or(a), right.unwrap_or(b)),
        }
    }
    None
}
