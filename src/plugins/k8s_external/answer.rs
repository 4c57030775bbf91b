//! The records that the external zone has and the cluster's own zone does not.

use std::net::IpAddr;

use super::K8sExternal;
use super::names::{ExternalNode, services_at};
use crate::chain::{Outcome, Request, Step};
use crate::dns::wire::{
    Flag, Message, Name, Owner, Query, Rcode, Record, RecordType, Section, header,
};
use crate::k8s::{Label, ServiceKind};
use crate::plugins::common::joining;
use crate::plugins::kubernetes::answer::{Answer, begin};
use crate::plugins::kubernetes::names::{Host, Node};

const ADDRESS_TYPES: &[RecordType] = &[RecordType::A, RecordType::AAAA];

impl K8sExternal {
    /// Replies for a name that exists.
    pub(super) fn affirm(
        &self,
        answer: &Answer<'_>,
        node: ExternalNode<'_>,
        buffer: &mut Vec<u8>,
    ) -> Step {
        let query = answer.request.query;
        let reply = &mut begin(buffer, query, Rcode::NOERROR);
        match (query.qtype, node) {
            (_, ExternalNode::Common(node)) => return answer.affirm(node, buffer),
            (RecordType::SOA, ExternalNode::Apex) => return answer.affirm(Node::Apex, buffer),
            (RecordType::NS, ExternalNode::Apex) => {
                let name = [&self.server, answer.zone.wire()].concat();
                answer.add_name(reply, &name);
                for address in self.server_addresses(answer) {
                    reply.address(Section::Additional, Owner::Encoded(&[&name]), self.ttl, address);
                }
            }
            (RecordType::A | RecordType::AAAA, ExternalNode::NameServer) => {
                let is_wanted = |it: &IpAddr| it.is_ipv4() == (query.qtype == RecordType::A);
                for address in self.server_addresses(answer).into_iter().filter(is_wanted) {
                    reply.address(Section::Answer, Owner::Question, self.ttl, address);
                }
            }
            (RecordType::PTR, ExternalNode::Reverse(address)) => {
                let services = services_at(answer.view, address);
                let hosts = services.map(|it| Host { service: &it.name, label: Label::None });
                for host in answer.fitting_hosts(hosts, answer.domain) {
                    answer.add_name(reply, &[host.service.wire(), answer.domain.wire()].concat());
                }
            }
            (RecordType::CNAME, ExternalNode::Host { host, .. }) => {
                answer.add_name(reply, host.as_ref().wire());
            }
            (RecordType::A | RecordType::AAAA, ExternalNode::Host { host, .. }) => {
                let data = [host.as_ref().wire()];
                reply.record(Section::Answer, Owner::Question, RecordType::CNAME, self.ttl, &data);
                return look_up(
                    query,
                    host.clone(),
                    vec![query.qtype],
                    buffer.clone(),
                    joining::answers,
                );
            }
            (RecordType::SRV, ExternalNode::Host { host, targets }) => {
                answer.add_services(reply, host.as_ref(), &targets);
                if header::count(buffer, Section::Answer) > 0 {
                    answer.finish(buffer);
                    let place =
                        |record: &Record| joining::answers(record).and(Some(Section::Additional));
                    return look_up(
                        query,
                        host.clone(),
                        ADDRESS_TYPES.into(),
                        buffer.clone(),
                        place,
                    );
                }
            }
            _ => {}
        }
        answer.finish(buffer)
    }

    /// The external addresses of the Services that this server backs. If it backs none, its own.
    fn server_addresses(&self, answer: &Answer<'_>) -> Vec<IpAddr> {
        let (own, view) = (answer.own_addresses(), answer.view);
        let (mut addresses, mut backs_any) = (Vec::new(), false);
        for &address in &own {
            for endpoint in answer.fitting_hosts(view.endpoints_at(address), answer.zone) {
                backs_any = true;
                match view.services.named(endpoint.service.wire()) {
                    Some(it) if self.headless && it.kind == ServiceKind::Headless => {
                        addresses.push(address)
                    }
                    Some(service) => addresses.extend(service.external_addresses()),
                    None => {}
                }
            }
        }
        addresses.sort_unstable();
        addresses.dedup();
        if backs_any { addresses } else { own }
    }
}

/// Resolves `host` for each of `types` in turn, and sends `own` with the records that `place` picks.
fn look_up(
    query: &Query<'_>,
    host: Name,
    mut types: Vec<RecordType>,
    own: Vec<u8>,
    place: fn(&Record) -> Option<Section>,
) -> Step {
    let query = query.with_question(host.as_ref(), types.remove(0), query.qclass);
    let then = move |request: &Request<'_>, outcome, reply: &mut Vec<u8>| {
        let found = Message::parse(reply).ok().filter(|_| matches!(outcome, Outcome::Answered));
        let mut joined = joining::join(&own, found.as_ref(), place).unwrap_or(own);
        if header::flag(reply, Flag::Truncated) && found.is_some() {
            header::set_flag(&mut joined, Flag::Truncated, true);
        }
        match types.is_empty() {
            true => joining::send(Ok(joined), reply),
            false => look_up(request.query, host, types, joined, place),
        }
    };
    Step::Lookup { query, then: Box::new(then) }
}
