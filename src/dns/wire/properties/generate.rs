//! Random names and messages.

use std::net::IpAddr;

use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::opt::EdnsOption;
use hickory_proto::rr::rdata::{CNAME, MX, NS, NULL, SOA};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::{option, prop_oneof};

/// Mostly labels from a small set, so that names share suffixes and get compressed.
fn label() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        6 => select(&["a", "B", "www", "Example", "example", "test"][..]).prop_map(Vec::from),
        2 => vec(any::<u8>(), 1..8),
        1 => vec(any::<u8>(), 55..=63),
    ]
}

pub fn name() -> impl Strategy<Value = Name> {
    vec(label(), 0..6).prop_filter_map("too long", |labels| Name::from_labels(labels).ok())
}

pub fn record() -> impl Strategy<Value = Record> {
    let opaque = (65_280..65_300u16, vec(any::<u8>(), 1..200));
    let data = prop_oneof![
        any::<IpAddr>().prop_map(RData::from),
        name().prop_map(|name| RData::CNAME(CNAME(name))),
        name().prop_map(|name| RData::NS(NS(name))),
        name().prop_map(|name| RData::MX(MX::new(10, name))),
        name().prop_map(|name| RData::SOA(SOA::new(name.clone(), name, 1, 2, 3, 4, 5))),
        opaque
            .prop_map(|(code, data)| RData::Unknown { code: code.into(), rdata: NULL::with(data) }),
    ];
    (name(), any::<u32>(), data).prop_map(|(name, ttl, data)| Record::from_rdata(name, ttl, data))
}

/// Cookie, padding, extended error and a private one.
pub fn option() -> impl Strategy<Value = (u16, Vec<u8>)> {
    let data = prop_oneof![8 => vec(any::<u8>(), 0..24), 1 => vec(any::<u8>(), 300..600)];
    (select(&[10, 12, 15, 65_001][..]), data)
}

fn edns() -> impl Strategy<Value = Edns> {
    (512..1500u16, any::<bool>(), vec(option(), 0..3)).prop_map(|(size, dnssec_ok, options)| {
        let mut edns = Edns::new();
        edns.set_max_payload(size).set_dnssec_ok(dnssec_ok);
        for (code, data) in options {
            edns.options_mut().insert(EdnsOption::Unknown(code, data));
        }
        edns
    })
}

pub fn query() -> impl Strategy<Value = Message> {
    let kind = select(&[RecordType::A, RecordType::MX, RecordType::Unknown(65_280)][..]);
    let parts = (any::<u16>(), any::<[bool; 3]>(), name(), kind, option::of(edns()));
    parts.prop_map(|(id, [rd, ad, cd], name, kind, edns)| {
        let mut query = Message::new(id, MessageType::Query, OpCode::Query);
        query.metadata.recursion_desired = rd;
        query.metadata.authentic_data = ad;
        query.metadata.checking_disabled = cd;
        query.add_query(Query::query(name, kind));
        query.edns = edns;
        query
    })
}

/// A query and a reply to it. Either may have an OPT without the other.
pub fn exchange() -> impl Strategy<Value = (Message, Message)> {
    let code = select(&[ResponseCode::NoError, ResponseCode::NXDomain, ResponseCode::Refused][..]);
    let sections = (vec(record(), 0..12), vec(record(), 0..3), vec(record(), 0..3));
    (query(), code, sections, option::of(edns())).prop_map(|(query, code, sections, edns)| {
        let mut reply = Message::error_msg(query.id, OpCode::Query, code);
        reply.queries = query.queries.clone();
        (reply.answers, reply.authorities, reply.additionals) = sections;
        reply.edns = edns;
        (query, reply)
    })
}

pub fn reply() -> impl Strategy<Value = Message> {
    exchange().prop_map(|(_, reply)| reply)
}

/// Bytes after the last record, which some servers leave there.
pub fn padding() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![Just(Vec::new()), vec(any::<u8>(), 1..8)]
}
