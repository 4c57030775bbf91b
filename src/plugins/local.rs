//! `local`: answers for `localhost` and the reverse zones that never leave a host (RFC 1912).

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use super::Setup;
use crate::chain::{Plugin, Request, Skipping, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{NameRef, Owner, Rcode, RecordType, Reply, Section};
use crate::support::metrics::{Counter, Family};

const TTL: u32 = 604_800;
const LOCALHOST: &[u8] = b"\x09localhost\0";
const ZONES: [&[u8]; 4] = [
    LOCALHOST,
    b"\x010\x07in-addr\x04arpa\0",
    b"\x03127\x07in-addr\x04arpa\0",
    b"\x03255\x07in-addr\x04arpa\0",
];

static INTERCEPTED: Family<Counter> = Family::counter(
    "coredns_local_localhost_requests_total",
    "Queries for names that begin or end with localhost.",
    &[],
);

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let mut localhost_prefix = true;
    for directive in directives {
        directive.exactly::<0>("")?;
        for option in &directive.options {
            option.name.choice("option", &[("localhost_prefix", ())])?;
            let [switch] = option.exactly("on|off")?;
            localhost_prefix = switch.choice("value", &[("on", true), ("off", false)])?;
        }
    }
    let intercepted = INTERCEPTED.with(setup.metrics, &[]);
    intercepted.add(0);
    setup.add(Local { localhost_prefix, intercepted });
    Ok(())
}

struct Local {
    localhost_prefix: bool,
    intercepted: Arc<Counter>,
}

impl Local {
    /// The zone of a name that this plugin answers. Each alias of `localhost` is its own zone.
    fn zone<'a>(&self, name: NameRef<'a>) -> Option<NameRef<'a>> {
        // Every query passes here in the default configuration, so do the cheap suffix test first.
        let own = ZONES.iter().find(|zone| name.wire().ends_with(zone));
        let zone = own.and_then(|zone| name.ancestors().find(|ancestor| ancestor.wire() == *zone));
        let prefixed = self.localhost_prefix && name.labels().next() == Some(b"localhost");
        if prefixed || zone.is_some_and(|zone| zone.wire() == LOCALHOST) {
            Some(name)
        } else {
            zone
        }
    }
}

impl Plugin for Local {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let (query, name) = (request.query, request.query.name());
        let Some(zone) = self.zone(name) else { return Step::Next };
        let is_apex = ZONES.contains(&name.wire());
        let is_alias = name == zone && !is_apex;
        let is_host = is_alias || name.wire() == LOCALHOST;
        let is_pointer = name.reverse_address() == Some(Ipv4Addr::LOCALHOST.into());
        if is_alias {
            self.intercepted.inc();
        }

        let rcode = if name == zone || is_pointer { Rcode::NOERROR } else { Rcode::NXDOMAIN };
        let mut reply = Reply::new(reply, query, rcode);
        let (serial, unused_timers) = (1_u32.to_be_bytes(), [0; 12]);
        let soa = [LOCALHOST, b"\x04root", LOCALHOST, &serial, &unused_timers, &TTL.to_be_bytes()];
        let data: &[&[u8]] = match query.qtype {
            RecordType::A if is_host => &[&Ipv4Addr::LOCALHOST.octets()],
            RecordType::AAAA if is_host => &[&Ipv6Addr::LOCALHOST.octets()],
            RecordType::PTR if is_pointer => &[LOCALHOST],
            RecordType::NS if is_apex => &[LOCALHOST],
            RecordType::SOA if is_apex => &soa,
            _ => {
                let owner = if name == zone { Owner::Question } else { Owner::Name(zone) };
                reply.record(Section::Authority, owner, RecordType::SOA, TTL, &soa);
                return Step::Reply;
            }
        };
        reply.record(Section::Answer, Owner::Question, query.qtype, TTL, data);
        Step::Reply
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::PassedOn
    }
}
