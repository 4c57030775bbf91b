//! Damaged and random bytes: nothing panics, and what is accepted stays usable.

use hickory_proto::op::Message as Decoded;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{encode, generate, seeded};
use crate::dns::from_hickory;
use crate::dns::wire::*;

/// Overwrites a few bytes, favouring the header and the values that steer a parser.
fn damaged(message: impl Strategy<Value = Decoded>) -> impl Strategy<Value = Vec<u8>> {
    let value = prop_oneof![any::<u8>(), select(&[0, 1, 2, 12, 41, 63, 64, 0xc0, 250, 0xff][..])];
    let edits = vec((any::<Index>(), select(&[header::LEN, 40, usize::MAX][..]), value), 1..4);
    let edited = (message, edits).prop_map(|(message, edits)| {
        let mut bytes = encode(&message);
        for (offset, reach, value) in edits {
            let offset = offset.index(bytes.len().min(reach));
            bytes[offset] = value;
        }
        bytes
    });
    prop_oneof![8 => edited, 1 => vec(any::<u8>(), 0..40)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4 * seeded().cases, ..seeded() })]

    #[test]
    fn any_packet_is_ignored_rejected_or_answerable(packet in damaged(generate::query())) {
        let is_query = packet.len() >= header::LEN && !header::flag(&packet, Flag::Response);
        let reply = match Query::parse(&packet) {
            Err(refusal) => refusal.reply(&packet).map(Vec::from),
            Ok(query) => {
                if let Ok(decoded) = Decoded::from_vec(&packet) {
                    prop_assert_eq!(query.name().to_name(), from_hickory(&decoded.queries[0].name));
                }
                let (mut reply, limit) = (Vec::new(), query.size_limit(Protocol::Udp));
                Reply::new(&mut reply, &query, Rcode::REFUSED);
                fit_to_client(&query, limit, &mut reply);
                prop_assert!(reply.len() <= limit && query.same_question(&reply));
                Some(reply)
            }
        };
        prop_assert_eq!(reply.is_some(), is_query);
        if let Some(reply) = reply {
            prop_assert_eq!(Message::parse(&reply).map(|message| message.end()), Ok(reply.len()));
            prop_assert_eq!(header::id(&reply), header::id(&packet));
            prop_assert_eq!(Query::parse(&reply).err(), Some(Refusal::Ignore));
        }
    }

    #[test]
    fn whatever_parses_can_be_read_and_edited(bytes in damaged(generate::reply())) {
        let (mut stripped, mut extended) = (bytes.clone(), bytes.clone());
        let edits = [strip_opt(&mut stripped), add_option(&mut extended, OptionCode::NSID, b"x")];
        let Ok(message) = Message::parse(&bytes) else {
            prop_assert_eq!(edits, [Err(Malformed); 2]);
            prop_assert!(stripped == bytes && extended == bytes);
            return Ok(());
        };
        let counted = Section::ALL.map(|section| usize::from(header::count(&bytes, section)));
        prop_assert_eq!(message.records().count(), counted.iter().sum::<usize>());
        for record in message.records() {
            prop_assert!(bytes.get(record.rdata()).is_some());
            let _ = message.name_at(record.start);
        }
        let _ = (message.kind(RecordType::A), message.is_signed());

        prop_assert_eq!(edits, [Ok(()); 2]);
        prop_assert!(Message::parse(&stripped).unwrap().opt().is_none());
        let extended = Message::parse(&extended).unwrap();
        prop_assert_eq!(extended.edns().unwrap().option(OptionCode::NSID), Some(&b"x"[..]));
        prop_assert_eq!(extended.rcode(), message.rcode());
    }

    #[test]
    fn any_reply_is_made_to_fit(query in generate::query(), mut reply in damaged(generate::reply())) {
        let packet = encode(&query);
        let query = Query::parse(&packet).unwrap();
        let limit = query.size_limit(Protocol::Udp);
        let end = Message::parse(&reply).map(|message| message.end());
        reply.truncate(end.unwrap_or(usize::MAX));
        fit_to_client(&query, limit, &mut reply);

        prop_assert!(reply.len() <= limit);
        let has_opt = Message::parse(&reply).map(|message| message.opt().is_some());
        if end.is_ok() || header::rcode(&reply) == Rcode::SERVFAIL && has_opt.is_ok() {
            prop_assert_eq!(has_opt, Ok(query.edns.is_some()));
        }
    }
}
