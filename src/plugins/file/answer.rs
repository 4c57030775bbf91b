//! Answering a question from a zone.

use std::sync::Arc;

use super::draft::Draft;
use super::zone::{Match, Zone};
use crate::chain::{Outcome, Request, Step};
use crate::dns::Zones;
use crate::dns::wire::{
    ErrorCode, Message, Name, NameRef, Query, Rcode, RecordType, Section, header,
};
use crate::dns::zone_text::WireRecord;
use crate::plugins::common::{NO_TRANSFERS, intended_failure};

/// How many aliases are followed inside one zone.
const MAX_ALIASES: usize = 16;

/// How the search for one name ended.
enum Found {
    /// The draft is complete.
    All,
    /// The draft ends in an alias for this name.
    Alias(Name),
    /// The name is an alias's target that the zone has no records for.
    Elsewhere,
}

/// Replies to a query for a name in `zone`, unless it has no records and `fallthrough` covers it.
pub fn answer(
    zone: &Arc<Zone>,
    fallthrough: &Zones,
    request: &Request<'_>,
    reply: &mut Vec<u8>,
) -> Step {
    let query = request.query;
    if query.qtype.is_transfer() {
        return intended_failure(Rcode::REFUSED, NO_TRANSFERS);
    }
    // NOTIFY is for secondary servers, and unloop is never one.
    if header::opcode(query.bytes()) == header::OPCODE_NOTIFY {
        return Step::Drop;
    }
    if fallthrough.covers(query.name())
        && matches!(zone.find(query.name(), query.qtype), Match::EmptyNode | Match::Nothing(_))
    {
        return Step::Next;
    }
    let mut draft = Draft::new(zone, query);
    let (mut name, mut visited) = (query.name().to_name(), Vec::new());
    while visited.len() <= MAX_ALIASES && !visited.contains(&name) {
        match search(&mut draft, name.as_ref(), query.qtype, visited.is_empty()) {
            Found::All => return draft.send(query, None, reply),
            Found::Alias(target) => visited.push(std::mem::replace(&mut name, target)),
            Found::Elsewhere => return resolve_elsewhere(draft, query, name.as_ref()),
        }
    }
    draft.rcode = Rcode::SERVFAIL;
    let step = draft.send(query, None, reply);
    ErrorCode::OTHER.saying("the zone's aliases form a circle").add_to(query, reply);
    step
}

/// `is_asked` tells the client's own name from the target of an alias.
fn search(draft: &mut Draft, name: NameRef<'_>, qtype: RecordType, is_asked: bool) -> Found {
    let found = draft.zone.find(name, qtype);
    match &found {
        Match::Node => return read_node(draft, name, name, qtype),
        Match::Wildcard(wildcard) if is_asked => {
            let found = read_node(draft, name, wildcard.as_ref(), qtype);
            draft.prove(name);
            return found;
        }
        Match::Redirection(owner) => return redirect(draft, name, *owner, qtype),
        Match::Delegation(cut) => {
            draft.is_authoritative = !is_asked;
            draft.add_referral(*cut);
            return Found::All;
        }
        Match::Nothing(_) if is_asked => draft.rcode = Rcode::NXDOMAIN,
        Match::Nothing(_) | Match::Wildcard(_) | Match::EmptyNode => {}
    }
    if is_asked {
        draft.add_soa(Section::Authority);
    }
    if name.is_within(draft.zone.origin()) {
        draft.prove(name);
    }
    if let Match::Nothing(Some(wildcard)) | Match::Wildcard(wildcard) = &found {
        draft.prove(wildcard.as_ref());
    }
    // Another zone or directive of this server may have a target, even one that a wildcard covers.
    if is_asked { Found::All } else { Found::Elsewhere }
}

/// Answers for `name` from `node`, which is that name or a wildcard.
fn read_node(draft: &mut Draft, name: NameRef<'_>, node: NameRef<'_>, qtype: RecordType) -> Found {
    let is_apex = node == draft.zone.origin();
    // A CNAME hides the other records of its name, but for the two that make the zone.
    let is_exempt = match qtype {
        RecordType::SOA | RecordType::NS => is_apex,
        other => other == RecordType::CNAME,
    };
    if let Some(target) = alias_target(&draft.zone, node).filter(|_| !is_exempt) {
        draft.add_as(Section::Answer, name, node, RecordType::CNAME);
        return Found::Alias(target);
    }
    match qtype {
        _ if !draft.zone.has(node, qtype) => {
            draft.add_soa(Section::Authority);
            if node.is_within(draft.zone.origin()) {
                draft.prove(node);
            }
            return Found::All;
        }
        RecordType::SOA => draft.add_soa(Section::Answer),
        _ => draft.add_as(Section::Answer, name, node, qtype),
    }
    if qtype != RecordType::NS {
        draft.add_name_servers();
    }
    Found::All
}

/// Adds the DNAME of `owner`, and the CNAME that it implies for `name` (RFC 6672).
fn redirect(draft: &mut Draft, name: NameRef<'_>, owner: NameRef<'_>, qtype: RecordType) -> Found {
    draft.add(Section::Answer, owner, RecordType::DNAME);
    let front = &name.wire()[..name.wire().len() - owner.wire().len()];
    let dname = draft.zone.records(owner, RecordType::DNAME).first().cloned();
    let target = dname.as_ref().and_then(|dname| Name::at_start_of(&[front, &dname.data].concat()));
    let (Some(target), Some(dname)) = (target, dname) else {
        // The new name would be too long.
        draft.rcode = Rcode::YXDOMAIN;
        return Found::All;
    };
    let data = target.as_ref().wire().into();
    draft.push(Section::Answer, name, &WireRecord { rtype: RecordType::CNAME, data, ..dname });
    if qtype != RecordType::CNAME {
        return Found::Alias(target);
    }
    draft.add_name_servers();
    Found::All
}

fn alias_target(zone: &Zone, node: NameRef<'_>) -> Option<Name> {
    Name::at_start_of(&zone.records(node, RecordType::CNAME).first()?.data)
}

/// Completes the draft by resolving `target` through the whole listener.
fn resolve_elsewhere(mut draft: Draft, query: &Query<'_>, target: NameRef<'_>) -> Step {
    let then = move |request: &Request<'_>, outcome, reply: &mut Vec<u8>| {
        let bytes = if matches!(outcome, Outcome::Dropped) { Vec::new() } else { reply.clone() };
        let found = Message::parse(&bytes).ok().filter(|_| !bytes.is_empty());
        let (rcode, is_empty) = match &found {
            Some(found) => (found.rcode(), found.answers().next().is_none()),
            None => (Rcode::REFUSED, true),
        };
        if matches!(rcode, Rcode::NXDOMAIN | Rcode::SERVFAIL) {
            draft.rcode = rcode;
        }
        if rcode == Rcode::NXDOMAIN || rcode == Rcode::NOERROR && is_empty {
            draft.add_soa(Section::Authority);
        } else {
            draft.add_name_servers();
        }
        // A circle would otherwise repeat its aliases once for each lookup.
        draft.send(request.query, found.as_ref().filter(|_| rcode != Rcode::SERVFAIL), reply)
    };
    Step::Lookup {
        query: query.with_question(target, query.qtype, query.qclass),
        then: Box::new(then),
    }
}
