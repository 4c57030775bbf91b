//! Short ways to build and read DNS messages.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};

use hickory_proto::op::{Edns, Message, Query};
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::rdata::opt::{EdnsCode, EdnsOption};
use hickory_proto::rr::{Name, RData, Record, RecordType};

const EXTENDED_ERROR: u16 = 15;

/// A fully qualified name, in the letter case given.
pub fn name(text: &str) -> Name {
    let mut name = Name::from_ascii(text).unwrap();
    name.set_fqdn(true);
    name
}

/// A name under `zone` that has not been used before, and so is in no cache.
pub fn fresh_name(zone: &str) -> String {
    static USED: AtomicU32 = AtomicU32::new(0);
    format!("n{}.{zone}", USED.fetch_add(1, Ordering::Relaxed))
}

/// A query with a random ID, RD set and no EDNS.
pub fn query(owner: &str, kind: RecordType) -> Message {
    let mut message = Message::query();
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(name(owner), kind));
    message
}

pub fn record(owner: &str, ttl: u32, data: RData) -> Record {
    Record::from_rdata(name(owner), ttl, data)
}

/// An A or AAAA record.
pub fn address_record(owner: &Name, ttl: u32, address: &str) -> Record {
    Record::from_rdata(owner.clone(), ttl, address.parse::<IpAddr>().unwrap().into())
}

pub fn cname_record(owner: &str, target: &str) -> Record {
    record(owner, 300, RData::CNAME(hickory_proto::rr::rdata::CNAME(name(target))))
}

pub fn soa_record(zone: &str, ttl: u32, minimum: u32) -> Record {
    let soa = SOA::new(name("ns.test"), name("admin.test"), 1, 7200, 1800, 86400, minimum);
    record(zone, ttl, RData::SOA(soa))
}

pub trait MessageExt {
    fn with_edns(self, udp_size: u16) -> Self;
    fn with_dnssec_ok(self) -> Self;
    fn with_option(self, code: u16, data: &[u8]) -> Self;
    fn bytes(&self) -> Vec<u8>;
    /// The addresses in the answer section, in order.
    fn ips(&self) -> Vec<String>;
    /// The data of each answer, as a zone file shows it.
    fn data(&self) -> Vec<String>;
    /// The TTL of the first record, in whichever section.
    fn ttl(&self) -> u32;
    fn option(&self, code: u16) -> Option<Vec<u8>>;
    /// The code and text of the Extended DNS Error.
    fn extended_error(&self) -> Option<(u16, String)>;
}

impl MessageExt for Message {
    fn with_edns(mut self, udp_size: u16) -> Self {
        edns(&mut self).set_max_payload(udp_size);
        self
    }

    fn with_dnssec_ok(mut self) -> Self {
        edns(&mut self).set_dnssec_ok(true);
        self
    }

    fn with_option(mut self, code: u16, data: &[u8]) -> Self {
        edns(&mut self).options_mut().insert(EdnsOption::Unknown(code, data.to_vec()));
        self
    }

    fn bytes(&self) -> Vec<u8> {
        self.to_vec().unwrap()
    }

    fn ips(&self) -> Vec<String> {
        self.answers.iter().filter_map(|r| r.data.ip_addr()).map(|ip| ip.to_string()).collect()
    }

    fn data(&self) -> Vec<String> {
        self.answers.iter().map(|record| record.data.to_string()).collect()
    }

    #[track_caller]
    fn ttl(&self) -> u32 {
        self.all_sections().next().expect("the reply has no records").ttl
    }

    fn option(&self, code: u16) -> Option<Vec<u8>> {
        self.edns.as_ref()?.option(EdnsCode::from(code))?.try_into().ok()
    }

    fn extended_error(&self) -> Option<(u16, String)> {
        let option = self.option(EXTENDED_ERROR)?;
        let (code, text) = option.split_first_chunk()?;
        Some((u16::from_be_bytes(*code), String::from_utf8_lossy(text).into_owned()))
    }
}

fn edns(message: &mut Message) -> &mut Edns {
    message.edns.get_or_insert_with(|| Edns::new().set_max_payload(1232).clone())
}
