//! `minimal`: leaves the authority and additional records out of positive answers.

use super::Setup;
use crate::chain::{Outcome, Plugin, Request};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{Message, ReplyKind, Section, header, push_opt};

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    super::common::bare(directives)?;
    setup.add(Minimal);
    Ok(())
}

struct Minimal;

impl Plugin for Minimal {
    fn on_reply(&self, request: &Request<'_>, outcome: &mut Outcome, reply: &mut Vec<u8>) {
        let (Outcome::Answered, Ok(message)) = (outcome, Message::parse(reply)) else { return };
        let kind = message.kind(request.query.qtype);
        if message.is_signed() || !matches!(kind, ReplyKind::Answer | ReplyKind::Incomplete) {
            return;
        }
        let Some(rest) = message.records().find(|record| record.section != Section::Answer) else {
            return;
        };
        let mut kept = reply[..rest.start].to_vec();
        header::set_count(&mut kept, Section::Authority, 0);
        header::set_count(&mut kept, Section::Additional, 0);
        // The OPT may tell the cache that the answer holds only for one subnet.
        if let Some(edns) = message.edns() {
            push_opt(&mut kept, edns.udp_size, edns.dnssec_ok, edns.options());
        }
        kept.clone_into(reply);
    }
}
