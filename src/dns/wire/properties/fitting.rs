//! Changing a reply's OPT and size.

use hickory_proto::op::Message as Decoded;
use hickory_proto::rr::Record as DecodedRecord;
use proptest::collection::vec;
use proptest::prelude::*;

use super::{decode, encode, generate, options, records, seeded};
use crate::dns::wire::*;

fn fitted(query: &Decoded, limit: usize, mut reply: Vec<u8>) -> Vec<u8> {
    fit_to_client(&Query::parse(&encode(query)).unwrap(), limit, &mut reply);
    reply
}

/// Encodes a reply with `late` after its OPT, where hickory would not put them by itself.
fn with_records_after_the_opt(reply: &Decoded, late: &[DecodedRecord]) -> Vec<u8> {
    let mut reply = reply.clone();
    let edns = reply.edns.take().unwrap_or_default();
    reply.add_additional((&edns).into()).add_additionals(late.iter().cloned());
    encode(&reply)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_rebuilt_reply_has_the_same_records_and_no_name_left_to_expand((_, reply) in generate::exchange()) {
        let bytes = encode(&reply);
        let message = Message::parse(&bytes).unwrap();
        let mut rebuilder = Rebuilder::new(&message);
        message.records().for_each(|record| rebuilder.copy(&message, &record).unwrap());
        let rebuilt = rebuilder.finish();
        prop_assert_eq!(records(&decode(&rebuilt)), records(&reply));
        prop_assert_eq!(decode(&rebuilt).edns, decode(&bytes).edns);
        prop_assert_eq!(expand_names(&Message::parse(&rebuilt).unwrap()), None);
    }

    #[test]
    fn a_reply_has_an_opt_exactly_if_its_query_had_one((query, reply) in generate::exchange()) {
        let fitted = decode(&fitted(&query, MAX_MESSAGE, encode(&reply)));
        let terms = |message: &Decoded| {
            message.edns.as_ref().map(|edns| (edns.max_payload(), edns.flags().dnssec_ok))
        };
        prop_assert_eq!(terms(&fitted), terms(&query));
        prop_assert_eq!(fitted.metadata, reply.metadata);
        prop_assert_eq!(records(&fitted), records(&reply));

        let expected = match (&query.edns, &reply.edns) {
            (None, _) => Vec::new(),
            (Some(_), Some(_)) => options(&reply),
            (Some(_), None) => options(&query).into_iter().filter(|o| o.0 <= 12).collect(),
        };
        prop_assert_eq!(options(&fitted), expected);
    }

    #[test]
    fn truncation_keeps_as_many_whole_records_as_fit((query, reply) in generate::exchange()) {
        let limit = usize::from(query.max_payload());
        let whole = fitted(&query, MAX_MESSAGE, encode(&reply));
        let bytes = fitted(&query, limit, encode(&reply));
        prop_assert!(bytes.len() <= limit);
        prop_assert!(whole.len() > limit || bytes == whole);

        let fitted = decode(&bytes);
        let (kept, all) = (records(&fitted), records(&reply));
        prop_assert_eq!(&kept[..], &all[..kept.len()]);
        prop_assert_eq!(fitted.truncation, kept.len() < all.len());
        prop_assert_eq!(fitted.edns.is_some(), query.edns.is_some());
        prop_assert_eq!(&fitted.queries, &query.queries);
        if fitted.truncation {
            let next = Message::parse(&whole).unwrap().records().nth(kept.len()).unwrap();
            prop_assert!(bytes.len() + (next.end - next.start) > limit);
        }
    }

    #[test]
    fn truncation_copes_with_records_after_the_opt(
        (query, reply) in generate::exchange(),
        late in vec(generate::record(), 1..4),
    ) {
        let limit = usize::from(query.max_payload());
        let original = with_records_after_the_opt(&reply, &late);
        let all = records(&decode(&original));
        let bytes = fitted(&query, limit, original);
        prop_assert!(bytes.len() <= limit);

        let fitted = decode(&bytes);
        prop_assert!(records(&fitted).iter().all(|record| all.contains(record)));
        prop_assert!(fitted.truncation || fitted.answers == reply.answers);
        prop_assert_eq!(fitted.edns.is_some(), query.edns.is_some());
    }

    #[test]
    fn stripping_the_opt_leaves_what_hickory_writes_without_one(
        mut reply in generate::reply(),
        extra in generate::padding(),
    ) {
        let mut bytes = [encode(&reply), extra].concat();
        strip_opt(&mut bytes).unwrap();
        reply.edns = None;
        prop_assert_eq!(bytes, encode(&reply));
    }

    #[test]
    fn records_after_a_stripped_opt_are_kept_unless_their_data_has_names(
        mut reply in generate::reply(),
        late in vec(generate::record(), 1..4),
    ) {
        let mut bytes = with_records_after_the_opt(&reply, &late);
        strip_opt(&mut bytes).unwrap();

        let has_names = [RecordType::CNAME, RecordType::NS, RecordType::MX, RecordType::SOA];
        let is_plain = |r: &DecodedRecord| !has_names.contains(&RecordType(r.record_type().into()));
        reply.add_additionals(late.into_iter().filter(is_plain));
        let stripped = decode(&bytes);
        prop_assert_eq!(records(&stripped), records(&reply));
        prop_assert!(stripped.edns.is_none());
    }

    #[test]
    fn an_added_option_replaces_only_its_own_kind(
        reply in generate::reply(),
        (code, data) in generate::option(),
    ) {
        let mut bytes = encode(&reply);
        add_option(&mut bytes, OptionCode(code), &data).unwrap();

        let changed = decode(&bytes);
        let kept = options(&reply).into_iter().filter(|option| option.0 != code);
        prop_assert_eq!(options(&changed), kept.chain([(code, data)]).collect::<Vec<_>>());
        prop_assert_eq!(records(&changed), records(&reply));
        if let (Some(before), Some(after)) = (&reply.edns, &changed.edns) {
            prop_assert_eq!(after.flags(), before.flags());
            prop_assert_eq!(after.max_payload(), before.max_payload());
        }
    }
}
