//! Reading and building well-formed messages.

use std::net::IpAddr;

use hickory_proto::op::{MessageType, ResponseCode};
use hickory_proto::serialize::binary::BinEncodable;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::{decode, encode, generate, options, records, seeded};
use crate::dns::from_hickory;
use crate::dns::wire::*;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_query_reads_as_hickory_wrote_it(sent in generate::query(), extra in generate::padding()) {
        let bytes = encode(&sent);
        let packet = [&bytes[..], &extra].concat();
        let query = Query::parse(&packet).unwrap();

        prop_assert_eq!(query.bytes(), bytes);
        prop_assert_eq!(query.id(), sent.id);
        prop_assert_eq!(query.name().to_name(), from_hickory(&sent.queries[0].name));
        prop_assert_eq!(query.question(), sent.queries[0].to_bytes().unwrap());
        prop_assert_eq!(query.qtype.0, u16::from(sent.queries[0].query_type));
        prop_assert_eq!(query.flag(Flag::RecursionDesired), sent.recursion_desired);
        prop_assert_eq!(query.flag(Flag::AuthenticData), sent.authentic_data);
        prop_assert_eq!(query.flag(Flag::CheckingDisabled), sent.checking_disabled);
        prop_assert_eq!(query.size_limit(Protocol::Udp), usize::from(sent.max_payload()));
        prop_assert_eq!(
            query.edns.map(|edns| edns.dnssec_ok),
            sent.edns.as_ref().map(|edns| edns.flags().dnssec_ok)
        );
        let ours = query.edns.iter().flat_map(Edns::options);
        let ours: Vec<_> = ours.map(|(code, data)| (code.0, data.to_vec())).collect();
        prop_assert_eq!(ours, options(&sent));
    }

    #[test]
    fn records_are_found_where_hickory_put_them(reply in generate::reply()) {
        let bytes = encode(&reply);
        let message = Message::parse(&bytes).unwrap();
        prop_assert_eq!(message.end(), bytes.len());
        prop_assert_eq!(message.rcode().0, u16::from(reply.response_code));
        prop_assert_eq!(message.opt().is_some(), reply.edns.is_some());

        let found = message.records().filter(|record| record.rtype != RecordType::OPT);
        let found = found.map(|r| (r.section, r.ttl, r.rtype.0, message.name_at(r.start).unwrap()));
        let written = records(&reply).into_iter();
        let written = written.map(|(at, ttl, r)| (at, ttl, r.record_type().into(), from_hickory(&r.name)));
        prop_assert_eq!(found.collect::<Vec<_>>(), written.collect::<Vec<_>>());
    }

    #[test]
    fn a_message_that_is_cut_short_is_malformed(reply in generate::reply(), cut: Index) {
        let bytes = encode(&reply);
        prop_assert!(Message::parse(&bytes[..cut.index(bytes.len())]).is_err());
    }

    #[test]
    fn setting_ttls_changes_nothing_else(mut reply in generate::reply(), ttl: u32) {
        let original = encode(&reply);
        let mut bytes = original.clone();
        let message = Message::parse(&original).unwrap();
        for record in message.records().filter(|record| record.rtype != RecordType::OPT) {
            record.set_ttl(&mut bytes, ttl);
        }
        let sections = [&mut reply.answers, &mut reply.authorities, &mut reply.additionals];
        sections.into_iter().flatten().for_each(|record| record.ttl = ttl);
        prop_assert_eq!(bytes, encode(&reply));
    }

    #[test]
    fn questions_match_as_hickory_compares_them(one in generate::query(), two in generate::query()) {
        let mut lowered = one.clone();
        lowered.queries[0].name = one.queries[0].name.to_lowercase();
        let bytes = encode(&one);
        let query = Query::parse(&bytes).unwrap();
        prop_assert!(query.same_question(&encode(&lowered)));
        prop_assert_eq!(query.same_question(&encode(&two)), one.queries == two.queries);
    }

    #[test]
    fn an_adopted_reply_has_the_clients_id_and_spelling(
        (mut sent, reply) in generate::exchange(),
        id: u16,
    ) {
        sent.metadata.id = id;
        sent.queries[0].name = sent.queries[0].name.to_lowercase();
        let mut bytes = encode(&reply);
        Query::parse(&encode(&sent)).unwrap().adopt(&mut bytes);

        let adopted = decode(&bytes);
        prop_assert_eq!(adopted.id, id);
        prop_assert_eq!(adopted.recursion_desired, sent.recursion_desired);
        prop_assert_eq!(adopted.checking_disabled, sent.checking_disabled);
        prop_assert!(adopted.queries[0].name.eq_case(&sent.queries[0].name));
        prop_assert_eq!(records(&adopted), records(&reply));
    }

    #[test]
    fn a_new_question_keeps_the_rest_of_the_query(
        mut sent in generate::query(),
        name in generate::name(),
    ) {
        let bytes = encode(&sent);
        let query = Query::parse(&bytes).unwrap();
        let changed = query.with_question(from_hickory(&name).as_ref(), query.qtype, query.qclass);
        sent.queries[0].name = name.to_lowercase();
        prop_assert_eq!(changed, encode(&sent));
    }

    #[test]
    fn a_local_reply_decodes_to_what_was_put_in(
        sent in generate::query(),
        addresses in vec(any::<IpAddr>(), 0..4),
        rcode in 0..4096u16,
    ) {
        let (query, mut bytes) = (encode(&sent), vec![0xff; 3]);
        let mut reply = Reply::new(&mut bytes, &Query::parse(&query).unwrap(), Rcode(rcode));
        for &address in &addresses {
            reply.address(Section::Answer, Owner::Question, 30, address);
        }
        reply.opt(Some(ExtendedError { code: 22, text: "loop" }));

        let reply = decode(&bytes);
        prop_assert_eq!((reply.id, reply.message_type), (sent.id, MessageType::Response));
        prop_assert_eq!(<u16 as From<ResponseCode>>::from(reply.response_code), rcode);
        prop_assert_eq!(Message::parse(&bytes).unwrap().rcode(), Rcode(rcode));
        prop_assert_eq!(options(&reply), [(15, b"\0\x16loop".to_vec())]);
        prop_assert!(reply.answers.iter().all(|r| r.name.eq_case(&sent.queries[0].name)));
        let found: Vec<_> = reply.answers.iter().filter_map(|r| r.data.ip_addr()).collect();
        prop_assert_eq!(found, addresses);
    }
}
