//! `any`: answers type ANY with one small record (RFC 8482).

use super::Setup;
use crate::chain::{Plugin, Request, Skipping, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{Owner, Rcode, RecordType, Reply, Section};

const TTL: u32 = 8482;
const HINFO: &[u8] = b"\x0dANY obsoleted\x0cSee RFC 8482";

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    super::common::bare(directives)?;
    setup.add(Any);
    Ok(())
}

struct Any;

impl Plugin for Any {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        if request.query.qtype != RecordType::ANY {
            return Step::Next;
        }
        let mut reply = Reply::new(reply, request.query, Rcode::NOERROR);
        reply.record(Section::Answer, Owner::Question, RecordType::HINFO, TTL, &[HINFO]);
        Step::Reply
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::PassedOn
    }
}
