//! Saying that a reply came from the cache: to the client where that matters, and to a trace.

use std::time::Instant;

use super::Cache;
use crate::cache::entry::{Age, Entry, Kind};
use crate::chain::Request;
use crate::dns::wire::{ErrorCode, Rcode, header};
use crate::plugins::common::stanza;
use crate::trace::{CacheResult, Event, Trace};

impl Cache {
    /// Call it once an entry has been written to `reply`.
    #[inline]
    pub(super) fn explain_served(
        &self,
        entry: &Entry,
        age: &Age,
        request: &Request<'_>,
        reply: &mut Vec<u8>,
    ) {
        if let Some(trace) = request.trace {
            self.trace_served(trace, entry, age, request);
        }
        let code = match age {
            Age::Fresh { .. } if entry.kind == Kind::Error => ErrorCode::CACHED_ERROR,
            Age::Fresh { .. } => return,
            Age::Expired { .. } if header::rcode(reply) == Rcode::NXDOMAIN => {
                ErrorCode::STALE_NXDOMAIN
            }
            Age::Expired { .. } => ErrorCode::STALE_ANSWER,
        };
        code.saying("").add_to(request.query, reply);
    }

    #[cold]
    fn trace_served(&self, trace: &Trace, entry: &Entry, age: &Age, request: &Request<'_>) {
        let (result, detail) = match age {
            Age::Fresh { seconds_left } => (CacheResult::Hit, format!("{seconds_left} s left")),
            Age::Expired { .. } if entry.standing.is_last_resort() => {
                (CacheResult::Stale, "from before a restart or a change of upstreams".to_owned())
            }
            Age::Expired { since } => {
                (CacheResult::Stale, format!("expired {} s ago", since.as_secs()))
            }
        };
        trace.add(Instant::now(), Event::Cache { result, detail: Some(detail) });

        let stanzas = self.stanzas.get().map_or(&[][..], |stanzas| stanzas);
        let stanzas = stanza::reached_by(stanzas, request.query.name());
        let source = stanzas.filter_map(|stanza| stanza.route(request)).find_map(|route| {
            let upstream = entry.upstream()?;
            let member = route.members.iter().find(|it| it.upstream.address_id == Some(upstream));
            Some(member?.source.clone())
        });
        trace.set_origin(entry.upstream().map(|id| id.address().to_string()), source);
    }
}

#[inline]
pub fn missed(request: &Request<'_>) {
    if let Some(trace) = request.trace {
        trace.add(Instant::now(), Event::Cache { result: CacheResult::Miss, detail: None });
    }
}
