//! Saying that a reply came from the cache, where that matters.

use crate::cache::entry::{Age, Entry, Kind};
use crate::chain::Request;
use crate::dns::wire::{ErrorCode, Rcode, header};

/// Call it once an entry has been written to `reply`.
#[inline]
pub fn served(entry: &Entry, age: &Age, request: &Request<'_>, reply: &mut Vec<u8>) {
    let code = match age {
        Age::Fresh { .. } if entry.kind == Kind::Error => ErrorCode::CACHED_ERROR,
        Age::Fresh { .. } => return,
        Age::Expired { .. } if header::rcode(reply) == Rcode::NXDOMAIN => ErrorCode::STALE_NXDOMAIN,
        Age::Expired { .. } => ErrorCode::STALE_ANSWER,
    };
    code.saying("").add_to(request.query, reply);
}
