//! `whoami`: tells the client its own address and port.

use super::Setup;
use crate::chain::{Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{NameRef, Owner, Protocol, Rcode, RecordType, Reply, Section};

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    super::common::bare(directives)?;
    setup.add(Whoami);
    Ok(())
}

struct Whoami;

impl Plugin for Whoami {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let peer = request.client.peer;
        let mut reply = Reply::new(reply, request.query, Rcode::NOERROR);
        reply.authoritative().address(Section::Additional, Owner::Question, 0, peer.ip());
        let label = match request.client.socket_protocol() {
            Protocol::Udp => b"_udp",
            Protocol::Tcp => b"_tcp",
        };
        // The longest names have no room for another label.
        if let Ok(service) = request.query.name().child(label) {
            let priority_and_weight = [0; 4];
            let data = [&priority_and_weight[..], &peer.port().to_be_bytes(), NameRef::ROOT.wire()];
            let owner = Owner::Name(service.as_ref());
            reply.record(Section::Additional, owner, RecordType::SRV, 0, &data);
        }
        Step::Reply
    }
}
