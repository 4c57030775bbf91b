//! Building the reply to a question from a zone.

use hickory_proto::op::{Message, ResponseCode};

use super::zone::{Match, Zone};
use crate::chain::{Request, Step};
use crate::dns::to_hickory;
use crate::dns::wire::{Name, NameRef, Rcode, RecordType, Reply};
use crate::plugins::common::editing;

/// How many CNAMEs are followed inside one zone.
const MAX_ALIASES: usize = 8;

pub fn answer(zone: &Zone, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
    let query = request.query;
    Reply::new(reply, query, Rcode::NOERROR).authoritative();
    editing::decoded(reply, |mut message, reply| {
        match search(zone, query.name(), query.qtype, &mut message) {
            None => editing::send(&message, reply),
            Some(target) => resolve_elsewhere(zone, request, &target, message),
        }
    })
}

/// Fills in `message`. Returns the target of a final CNAME if the zone does not have that name.
fn search(
    zone: &Zone,
    asked: NameRef<'_>,
    qtype: RecordType,
    message: &mut Message,
) -> Option<Name> {
    let mut name = asked.to_name();
    let mut visited = Vec::new();
    while visited.len() <= MAX_ALIASES && !visited.contains(&name) {
        let node = match zone.find(name.as_ref(), qtype) {
            Match::Node(node) => node,
            Match::Delegation(cut) => {
                message.metadata.authoritative = !visited.is_empty();
                message.authorities = zone.records(cut.as_ref(), RecordType::NS);
                message.additionals = zone.additionals(cut.as_ref(), RecordType::NS);
                return None;
            }
            Match::Nothing if visited.is_empty() => {
                message.metadata.response_code = ResponseCode::NXDomain;
                break;
            }
            Match::Nothing => return Some(name),
        };
        let is_alias = qtype != RecordType::CNAME && zone.has(node.as_ref(), RecordType::CNAME);
        let mut records =
            zone.records(node.as_ref(), if is_alias { RecordType::CNAME } else { qtype });
        // A wildcard's records take the name that was asked for.
        records.iter_mut().for_each(|record| record.name = to_hickory(name.as_ref()));
        let target = records.first().filter(|_| is_alias).and_then(editing::alias_target);
        if records.is_empty() {
            break;
        }
        message.answers.append(&mut records);
        let Some(target) = target else {
            message.additionals = zone.additionals(node.as_ref(), qtype);
            if qtype != RecordType::NS {
                message.authorities = zone.records(zone.origin(), RecordType::NS);
            }
            return None;
        };
        visited.push(std::mem::replace(&mut name, target));
    }
    message.authorities = zone.records(zone.origin(), RecordType::SOA);
    None
}

/// Completes `message` by resolving `target` through the whole server.
fn resolve_elsewhere(
    zone: &Zone,
    request: &Request<'_>,
    target: &Name,
    mut message: Message,
) -> Step {
    message.authorities = zone.records(zone.origin(), RecordType::NS);
    let soa = zone.records(zone.origin(), RecordType::SOA);
    let prepare = |message: &mut Message, found: &Message| {
        let code = found.metadata.response_code;
        if code == ResponseCode::NXDomain
            || (code == ResponseCode::NoError && found.answers.is_empty())
        {
            message.authorities = soa;
        }
        if matches!(code, ResponseCode::NXDomain | ResponseCode::ServFail) {
            message.metadata.response_code = code;
        }
    };
    editing::resolve_alias(request, target.as_ref(), message, prepare, |_, message, reply| {
        editing::send(&message, reply)
    })
}
