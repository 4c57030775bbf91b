//! Replies as hickory-proto values, for the changes that cannot be made in place.

use hickory_proto::op::Message;
use hickory_proto::rr::rdata::NULL;
use hickory_proto::rr::{self, RData, Record};
use hickory_proto::serialize::binary::{BinDecodable, BinDecoder, Restrict};

use crate::chain::{Outcome, Request, Step};
use crate::dns::from_hickory;
use crate::dns::wire::{self, Malformed, Name, NameRef, RecordType, Section, header};

/// The types whose data a directive may read or change.
const DECODED_TYPES: [RecordType; 9] = {
    use RecordType as T;
    [T::A, T::AAAA, T::CNAME, T::NS, T::PTR, T::MX, T::SRV, T::SOA, T::NAPTR]
};

/// Decodes a reply. The data of other types, and data that is odd, stays as bytes, so that it
/// reaches the client unchanged. So does the OPT, among the additional records.
pub fn decode(reply: &[u8]) -> Result<Message, Malformed> {
    let parsed = wire::Message::parse(reply)?;
    let mut start = reply[..parsed.question_end()].to_vec();
    Section::ALL.into_iter().for_each(|section| header::set_count(&mut start, section, 0));
    let mut message = Message::from_vec(&start).map_err(|_| Malformed)?;
    for record in parsed.records() {
        let ((owner, bytes), code) = (parsed.uncompressed(&record)?, record.rtype.0.into());
        let read = |length| RData::read(&mut BinDecoder::new(&bytes), code, Restrict::new(length));
        let length = bytes.len().try_into().ok().filter(|_| DECODED_TYPES.contains(&record.rtype));
        let data = length.and_then(|length| read(length).ok());
        let data = data.unwrap_or_else(|| {
            // `NULL::with` asserts that the data is not empty.
            let mut rdata = NULL::new();
            rdata.anything = bytes;
            RData::Unknown { code, rdata }
        });
        let owner = rr::Name::from_bytes(&owner).map_err(|_| Malformed)?;
        let mut decoded = Record::from_rdata(owner, record.ttl, data);
        let class = record.class_offset();
        decoded.dns_class = u16::from_be_bytes([reply[class], reply[class + 1]]).into();
        match record.section {
            Section::Answer => message.answers.push(decoded),
            Section::Authority => message.authorities.push(decoded),
            Section::Additional => message.additionals.push(decoded),
        }
    }
    Ok(message)
}

/// Decodes the reply in the buffer and hands it to `edit`. An undecodable reply is a failure.
pub fn decoded(reply: &mut Vec<u8>, edit: impl FnOnce(Message, &mut Vec<u8>) -> Step) -> Step {
    match decode(reply) {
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
                && let Ok(found) = decode(reply)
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
