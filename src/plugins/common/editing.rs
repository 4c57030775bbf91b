//! Replies as hickory-proto values, for the changes that cannot be made in place.

use hickory_proto::op::Message;
use hickory_proto::rr::{RData, Record};

use crate::chain::{Outcome, Request, Step};
use crate::dns::from_hickory;
use crate::dns::wire::{Name, NameRef};

/// Decodes the reply in the buffer and hands it to `edit`. An undecodable reply is a failure.
pub fn decoded(reply: &mut Vec<u8>, edit: impl FnOnce(Message, &mut Vec<u8>) -> Step) -> Step {
    match Message::from_vec(reply) {
        Ok(message) => edit(message, reply),
        Err(error) => Step::servfail(format!("cannot decode the reply to edit it: {error}")),
    }
}

/// Makes `message` the reply.
pub fn send(message: &Message, reply: &mut Vec<u8>) -> Step {
    match message.to_vec() {
        Ok(bytes) => {
            bytes.clone_into(reply);
            Step::Reply
        }
        Err(error) => Step::servfail(format!("cannot encode the reply: {error}")),
    }
}

pub fn alias_target(record: &Record) -> Option<Name> {
    match &record.data {
        RData::CNAME(target) => Some(from_hickory(target)),
        _ => None,
    }
}

/// Resolves the target of an alias through the whole listener, with the request's type and class.
/// If there is a reply that can be read, `prepare` sees it before its answers join those of
/// `message`. Otherwise the alias stands alone. `finish` makes the reply.
pub fn resolve_alias(
    request: &Request<'_>,
    target: NameRef<'_>,
    mut message: Message,
    prepare: impl FnOnce(&mut Message, &Message) + Send + 'static,
    finish: impl FnOnce(&Request<'_>, Message, &mut Vec<u8>) -> Step + Send + 'static,
) -> Step {
    let query = request.query;
    Step::Lookup {
        query: query.with_question(target, query.qtype, query.qclass),
        then: Box::new(|request, outcome, reply| {
            if !matches!(outcome, Outcome::Dropped)
                && let Ok(found) = Message::from_vec(reply)
            {
                prepare(&mut message, &found);
                message.metadata.truncation = found.metadata.truncation;
                message.answers.extend(found.answers);
            }
            finish(request, message, reply)
        }),
    }
}

/// Sends `message`, which ends in an alias, with the answers for its target.
pub fn send_with_target(request: &Request<'_>, target: NameRef<'_>, message: Message) -> Step {
    resolve_alias(request, target, message, |_, _| {}, |_, message, reply| send(&message, reply))
}
