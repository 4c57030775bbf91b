//! Replies as hickory-proto values, for the changes that cannot be made in place.

use hickory_proto::op::Message;

use crate::chain::{Outcome, Request, Step};
use crate::dns::wire::NameRef;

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

/// Resolves the target of an alias through the whole listener, with the request's type and class.
/// `then` gets the target's reply, unless there was none that can be read.
pub fn resolve_alias(
    request: &Request<'_>,
    target: NameRef<'_>,
    then: impl FnOnce(&Request<'_>, Option<Message>, &mut Vec<u8>) -> Step + Send + 'static,
) -> Step {
    let query = request.query;
    Step::Lookup {
        query: query.with_question(target, query.qtype, query.qclass),
        then: Box::new(|request, outcome, reply| {
            let found = match outcome {
                Outcome::Answered | Outcome::Failed(_) => Message::from_vec(reply).ok(),
                Outcome::Dropped => None,
            };
            then(request, found, reply)
        }),
    }
}
