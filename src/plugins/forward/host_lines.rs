//! The override file's `host` lines. They stand just ahead of the cache in each block that forwards.

use std::net::IpAddr;
use std::sync::Arc;

use crate::chain::{Plugin, Request, Skipping, Step};
use crate::dns::wire::{Class, Owner, Query, Rcode, RecordType, Reply, Section};
use crate::plugins::Setup;
use crate::upstream::OverriddenNames;

/// Short, so that clients' own caches follow an edit soon.
const TTL: u32 = 30;

pub fn load(setup: &mut Setup<'_>) {
    setup.add(HostLines(setup.overridden.clone()));
}

struct HostLines(Arc<OverriddenNames>);

impl Plugin for HostLines {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        if write_host_reply(&self.0, request.query, reply) { Step::Reply } else { Step::Next }
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::PassedOn
    }
}

/// Says whether the name has a `host` line.
#[inline]
pub(super) fn write_host_reply(
    names: &OverriddenNames,
    query: &Query<'_>,
    reply: &mut Vec<u8>,
) -> bool {
    // Other types get no data: an AAAA or HTTPS record from upstream would undo the line.
    let write = |addresses: &[IpAddr]| {
        let mut reply = Reply::new(reply, query, Rcode::NOERROR);
        reply.authoritative();
        for &address in addresses {
            let rtype = if address.is_ipv4() { RecordType::A } else { RecordType::AAAA };
            if query.qtype == rtype || query.qtype == RecordType::ANY {
                reply.address(Section::Answer, Owner::Question, TTL, address);
            }
        }
    };
    query.qclass == Class::IN && names.with_host(query.name(), write).is_some()
}
