//! `dns64`: makes AAAA records from A records, for clients behind NAT64 (RFC 6147).

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use hickory_proto::rr::{RData, Record};
use ipnet::Ipv6Net;

use super::Setup;
use super::common::editing;
use crate::chain::{Outcome, Plugin, Request, SetsTerms, Skipping, Step, Terms};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::wire::{Class, Flag, Message, Query, Rcode, RecordType, Section, header};
use crate::support::metrics::{Counter, Family};

const WELL_KNOWN_PREFIX: Ipv6Net =
    Ipv6Net::new_assert(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);
/// The most seconds that a made record lives, if no SOA says how long its absence holds.
const DEFAULT_MAX_TTL: u32 = 600;
/// Bits 64 to 71 never hold a part of the IPv4 address (RFC 6052 section 2.2).
const RESERVED_OCTET: usize = 8;

static TRANSLATED: Family<Counter> = Family::counter(
    "coredns_dns64_requests_translated_total",
    "AAAA queries that were answered from A records.",
    &["server"],
);

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let (mut prefix, mut translate_all, mut allow_ipv4) = (WELL_KNOWN_PREFIX, false, false);
    for directive in directives {
        if let [word] = directive.arguments(..=1, "[PREFIX]")? {
            prefix = parse_prefix(word)?;
        }
        for line in &directive.options {
            line.no_options()?;
            let mut words = std::iter::once(&line.name).chain(&line.args);
            while let Some(option) = words.next() {
                match option.as_str() {
                    "prefix" => {
                        prefix = parse_prefix(words.next().ok_or_else(|| line.usage("PREFIX"))?)?;
                    }
                    "translate_all" => translate_all = true,
                    "allow_ipv4" => allow_ipv4 = true,
                    _ => {
                        return Err(
                            option.unknown("option", &["prefix", "translate_all", "allow_ipv4"])
                        );
                    }
                }
            }
        }
    }
    let servers = setup.server_zones.iter().map(|server_zone| server_zone.server.as_str());
    let translated = servers.map(|server| TRANSLATED.with(setup.metrics, &[server])).collect();
    setup.add(Dns64 { prefix, translate_all, allow_ipv4, translated });
    Ok(())
}

fn parse_prefix(word: &Token) -> Result<Ipv6Net, Diagnostic> {
    let prefix: Ipv6Net = word.parse("an IPv6 prefix")?;
    if !(32..=96).step_by(8).any(|length| length == prefix.prefix_len()) {
        return Err(word.error("the length of the prefix must be a multiple of 8, from 32 to 96"));
    }
    Ok(prefix.trunc())
}

struct Dns64 {
    prefix: Ipv6Net,
    translate_all: bool,
    allow_ipv4: bool,
    /// By server zone.
    translated: Vec<Arc<Counter>>,
}

impl Plugin for Dns64 {
    fn step(&self, request: &Request<'_>, _reply: &mut Vec<u8>) -> Step {
        let query = request.query;
        if (query.qtype, query.qclass) != (RecordType::AAAA, Class::IN)
            || query.is_signed()
            || request.client.peer.is_ipv4() && !self.allow_ipv4
        {
            return Step::Next;
        }
        let (prefix, translate_all) = (self.prefix, self.translate_all);
        let translated = self.translated[request.server_zone.index].clone();
        let then = move |request: &Request<'_>, outcome: Outcome, reply: &mut Vec<u8>| match (
            &outcome,
            max_ttl_if_needed(reply, translate_all),
        ) {
            (Outcome::Answered, Some(max_ttl)) => {
                Translation { prefix, max_ttl, translated }.start(request.query)
            }
            _ => outcome.into(),
        };
        Step::Descend { query: query.bytes().to_vec(), then: Box::new(then) }
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::Depends(self)
    }
}

impl SetsTerms for Dns64 {
    fn set_terms(&self, request: &Request<'_>, _reply: &[u8], _terms: &mut Terms) -> bool {
        request.query.qtype != RecordType::AAAA
    }
}

/// The TTL limit of the records to make, unless the reply to the AAAA query is to stand.
fn max_ttl_if_needed(reply: &[u8], translate_all: bool) -> Option<u32> {
    let message = Message::parse(reply).ok().filter(|it| it.rcode() != Rcode::NXDOMAIN)?;
    let may_have_addresses = header::flag(reply, Flag::Truncated)
        || message.answers().any(|record| record.rtype == RecordType::AAAA);
    let soa = message
        .records()
        .find(|it| (it.section, it.rtype) == (Section::Authority, RecordType::SOA));
    (translate_all || !may_have_addresses).then(|| soa.map_or(DEFAULT_MAX_TTL, |soa| soa.ttl))
}

struct Translation {
    prefix: Ipv6Net,
    max_ttl: u32,
    translated: Arc<Counter>,
}

impl Translation {
    fn start(self, query: &Query<'_>) -> Step {
        Step::Lookup {
            query: query.with_question(query.name(), RecordType::A, Class::IN),
            then: Box::new(move |request, outcome, reply| match outcome {
                Outcome::Answered => self.finish(request.query, reply),
                other => other.into(),
            }),
        }
    }

    /// Turns the reply to the A query into one to `query`.
    fn finish(&self, query: &Query<'_>, reply: &mut Vec<u8>) -> Step {
        self.translated.inc();
        editing::decoded(reply, |mut message, reply| {
            message.answers.retain(|record| !signs_a_records(record));
            for record in &mut message.answers {
                if let RData::A(address) = record.data {
                    record.data = RData::AAAA(embed(self.prefix, address.0).into());
                    record.ttl = record.ttl.min(self.max_ttl);
                }
            }
            message.metadata.authoritative = false;
            message.metadata.authentic_data = false;
            let step = editing::send(&message, reply);
            query.adopt(reply);
            step
        })
    }
}

fn signs_a_records(record: &Record) -> bool {
    matches!(&record.data, RData::Unknown { code, rdata }
        if u16::from(*code) == RecordType::RRSIG.0
            && rdata.anything.starts_with(&RecordType::A.0.to_be_bytes()))
}

fn embed(prefix: Ipv6Net, address: Ipv4Addr) -> Ipv6Addr {
    let mut octets = prefix.addr().octets();
    let free = (usize::from(prefix.prefix_len() / 8)..).filter(|&at| at != RESERVED_OCTET);
    free.zip(address.octets()).for_each(|(at, octet)| octets[at] = octet);
    octets.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_follows_the_prefix_and_skips_the_reserved_octet() {
        let cases = [
            ("2001:db8::/32", "2001:db8:102:304::"),
            ("2001:db8:aa00::/40", "2001:db8:aa01:203:4::"),
            ("2001:db8:aaaa:bb00::/56", "2001:db8:aaaa:bb01:2:304::"),
            ("2001:db8::/64", "2001:db8::1:203:400:0"),
            ("2001:db8::/96", "2001:db8::102:304"),
        ];
        for (prefix, expected) in cases {
            assert_eq!(embed(prefix.parse().unwrap(), [1, 2, 3, 4].into()).to_string(), expected);
        }
    }
}
