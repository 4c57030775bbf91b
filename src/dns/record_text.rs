//! Records as a zone file shows them. Every byte that is not printable ASCII is escaped.

use std::net::IpAddr;

use hickory_proto::serialize::binary::{BinDecodable, BinDecoder};
use serde::{Deserialize, Serialize};

use super::wire::{Message, Record, RecordType, Section};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordText {
    pub name: String,
    #[serde(rename = "type")]
    pub rtype: String,
    pub ttl: u32,
    pub data: String,
}

impl RecordText {
    /// Every record but the OPT.
    pub fn all_in(message: &Message<'_>) -> impl Iterator<Item = (Section, Self)> {
        message.records().filter(|record| record.rtype != RecordType::OPT).map(|record| {
            let name = message.name_at(record.start).map_or("?".into(), |name| name.to_string());
            let data = data(message, &record).unwrap_or_else(|| {
                let bytes = &message.bytes()[record.rdata()];
                format!("\\# {} {}", bytes.len(), data_encoding::HEXUPPER.encode(bytes))
            });
            (record.section, Self { name, rtype: record.rtype.to_string(), ttl: record.ttl, data })
        })
    }
}

/// Bytes as ASCII, with `\DDD` for each that is not printable.
pub fn escaped(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03}"),
    };
    bytes.iter().map(escape).collect()
}

/// `None` if it has no other form than that of RFC 3597. The usual types are written here, because
/// hickory-proto decodes international names and runs the strings of a TXT together.
fn data(message: &Message<'_>, record: &Record) -> Option<String> {
    let (start, bytes) = (record.rdata().start, &message.bytes()[record.rdata()]);
    let name = |at: usize| message.name_at(start + at).ok().filter(|_| at < bytes.len());
    let number = |at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    Some(match record.rtype {
        RecordType::A => IpAddr::from(<[u8; 4]>::try_from(bytes).ok()?).to_string(),
        RecordType::AAAA => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string(),
        RecordType::NS | RecordType::CNAME | RecordType::PTR | RecordType::DNAME => {
            name(0)?.to_string()
        }
        RecordType::MX => format!("{} {}", number(0)?, name(2)?),
        RecordType::SRV => format!("{} {} {} {}", number(0)?, number(2)?, number(4)?, name(6)?),
        RecordType::TXT | RecordType::SPF | RecordType::HINFO => strings(bytes)?,
        _ => {
            let mut decoder = BinDecoder::new(message.bytes()).clone(record.start.try_into().ok()?);
            match hickory_proto::rr::Record::read(&mut decoder).ok()?.data {
                hickory_proto::rr::RData::Unknown { .. } => return None,
                known => escaped(known.to_string().as_bytes()),
            }
        }
    })
}

fn strings(mut bytes: &[u8]) -> Option<String> {
    let mut quoted = Vec::new();
    while let Some((&length, rest)) = bytes.split_first() {
        let (string, rest) = rest.split_at_checked(length.into())?;
        let each = string.iter().map(|&byte| match byte {
            b'"' | b'\\' => format!("\\{}", char::from(byte)),
            _ => escaped(&[byte]),
        });
        quoted.push(format!("\"{}\"", each.collect::<String>()));
        bytes = rest;
    }
    Some(quoted.join(" "))
}
