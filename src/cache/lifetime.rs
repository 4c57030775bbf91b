//! Whether a reply may be stored, and for how long.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::entry::Kind;
use super::store::Partition;
use crate::dns::Zones;
use crate::dns::wire::{
    Flag, Message, Query, Rcode, Record, RecordType, ReplyKind, Section, header,
};
use crate::upstream::Provenance;

/// What CoreDNS takes the TTL of a referral or an empty reply to be.
const NOMINAL_TTL: u32 = 5;
/// The five numbers that end an SOA, of which MINIMUM is the last.
const SOA_NUMBERS: usize = 20;

/// What one partition may hold.
#[derive(Clone)]
pub struct Limits {
    pub capacity: usize,
    pub max_ttl: u32,
    pub min_ttl: u32,
    pub disabled: Zones,
}

pub struct Lifetime {
    /// `None` if it must not be stored.
    pub kind: Option<Kind>,
    /// The lowest TTL as it came.
    pub offered: u32,
    /// The TTL that all its records get.
    pub ttl: u32,
}

pub fn lifetime(
    query: &Query<'_>,
    reply: &Message<'_>,
    provenance: &Provenance,
    partitions: &[Limits; 2],
    error_ttl: Duration,
) -> Lifetime {
    let reply_kind = reply.kind(query.qtype);
    let is_denial = is_denial(reply_kind);
    let records = || reply.records().filter(|record| record.rtype != RecordType::OPT);
    let offered = lowest_ttl(reply, reply_kind);
    let limits =
        &partitions[if is_denial { Partition::Denial } else { Partition::Success } as usize];
    let mut ttl = offered.max(limits.min_ttl).min(limits.max_ttl);
    let kind = match reply_kind {
        ReplyKind::Answer => Some(Kind::Answer),
        ReplyKind::Referral => Some(Kind::Empty),
        ReplyKind::NoData | ReplyKind::NoDomain => Some(Kind::Denial),
        ReplyKind::Error if matches!(reply.rcode(), Rcode::SERVFAIL | Rcode::NOTIMP) => {
            ttl = error_ttl.as_secs() as u32;
            Some(Kind::Error)
        }
        ReplyKind::Incomplete | ReplyKind::OtherNoDomain | ReplyKind::Error => None,
    };
    if let Some(backup) = &provenance.backup {
        ttl = ttl.min(backup.max_cache_ttl(reply_kind == ReplyKind::Answer));
    }
    let is_fit = |kind: &Kind| {
        ttl > 0
            && !provenance.is_bare_error
            && !header::flag(reply.bytes(), Flag::Truncated)
            && query.same_question(reply.bytes())
            && !partitions[Partition::from(*kind) as usize].disabled.covers(query.name())
            && !records().any(|record| is_out_of_date(reply, &record))
    };
    Lifetime { kind: kind.filter(is_fit), offered, ttl }
}

fn is_denial(kind: ReplyKind) -> bool {
    matches!(kind, ReplyKind::NoData | ReplyKind::NoDomain | ReplyKind::OtherNoDomain)
}

/// How long a reply says that it may be kept.
pub fn lowest_ttl(reply: &Message<'_>, kind: ReplyKind) -> u32 {
    let records = reply.records().filter(|record| record.rtype != RecordType::OPT);
    let ttls =
        records.map(|record| match soa_minimum(reply, &record).filter(|_| is_denial(kind)) {
            Some(minimum) => sane(record.ttl).min(sane(minimum)),
            None => sane(record.ttl),
        });
    let nominal = (kind == ReplyKind::Referral).then_some(NOMINAL_TTL);
    ttls.chain(nominal).min().unwrap_or(NOMINAL_TTL)
}

/// A TTL with its top bit set counts as 0 (RFC 2181).
fn sane(ttl: u32) -> u32 {
    if ttl.cast_signed() < 0 { 0 } else { ttl }
}

fn soa_minimum(reply: &Message<'_>, record: &Record) -> Option<u32> {
    let is_soa = record.rtype == RecordType::SOA && record.section == Section::Authority;
    let data =
        Some(&reply.bytes()[record.rdata()]).filter(|data| is_soa && data.len() > SOA_NUMBERS)?;
    data.last_chunk().copied().map(u32::from_be_bytes)
}

/// Whether this is a signature that has expired or is not yet valid (RFC 4034 section 3.1.5).
fn is_out_of_date(reply: &Message<'_>, record: &Record) -> bool {
    if record.rtype != RecordType::RRSIG {
        return false;
    }
    let now =
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as u32);
    let ahead = |offset: usize| {
        let time = reply.bytes()[record.rdata()].get(offset..)?.first_chunk()?;
        Some(u32::from_be_bytes(*time).wrapping_sub(now).cast_signed())
    };
    ahead(8).zip(ahead(12)).is_none_or(|(expiration, inception)| expiration < 0 || inception > 0)
}
