//! The override file's `host` lines. They stand just ahead of the cache in each block that forwards.

use std::sync::Arc;

use super::{Plugin, Request, Step};
use crate::upstream::FixedHosts;
use crate::wire::{Class, Owner, Rcode, RecordType, Reply, Section};

/// Short, so that clients' own caches follow an edit soon.
const TTL: u32 = 30;

pub(super) struct HostLines(pub Arc<FixedHosts>);

impl Plugin for HostLines {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let query = request.query;
        if query.qclass != Class::IN {
            return Step::Next;
        }
        // Other types get no data: an AAAA or HTTPS record from upstream would undo the line.
        let answered = self.0.with(query.name(), |addresses| {
            let mut reply = Reply::new(reply, query, Rcode::NOERROR);
            reply.authoritative();
            for &address in addresses {
                let rtype = if address.is_ipv4() { RecordType::A } else { RecordType::AAAA };
                if query.qtype == rtype || query.qtype == RecordType::ANY {
                    reply.address(Section::Answer, Owner::Question, TTL, address);
                }
            }
        });
        answered.map_or(Step::Next, |()| Step::Reply)
    }
}
