//! Replies as hickory-proto values, for the changes that cannot be made in place.

use hickory_proto::op::Message;
use hickory_proto::rr;

use crate::plugins::{Outcome, Request, Step};
use crate::wire::{Name, NameRef};

pub fn to_hickory(name: NameRef<'_>) -> rr::Name {
    rr::Name::from_labels(name.labels()).expect("both kinds of name have the same limits")
}

pub fn from_hickory(name: &rr::Name) -> Name {
    Name::from_labels(name.iter()).expect("both kinds of name have the same limits")
}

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

#[cfg(test)]
mod tests {
    use hickory_proto::serialize::binary::BinDecodable;

    use super::*;

    #[test]
    fn both_kinds_of_name_have_the_same_limits() {
        let full = [0xff; 63];
        for labels in [vec![&b"a"[..]; 127], vec![&full, &full, &full, &full[2..]], vec![]] {
            let name = Name::from_labels(&labels).unwrap();
            assert_eq!(from_hickory(&to_hickory(name.as_ref())), name);
        }
        let one_byte_too_long = [b"\x02aa".to_vec(), b"\x01a".repeat(126), vec![0]].concat();
        assert!(rr::Name::from_bytes(&one_byte_too_long).is_err());
    }
}
