//! `loadbalance`: varies the order of the addresses and mail exchangers in a reply.

mod layout;
mod weights;

use hickory_proto::op::Message as Decoded;
use ipnet::IpNet;
use rand::seq::SliceRandom;

use self::layout::{AddressSet, Layout, Rank};
use self::weights::Weights;
use super::Setup;
use super::common::{Followed, Need, Refresh, editing};
use crate::chain::{Outcome, Plugin, Request, SetsTerms, Skipping, Terms};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{Rcode, RecordType, Section, header};

const USAGE: &str = "[round_robin | weighted FILE]";

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let mut balancer = Balancer { weights: None, preferred: Vec::new() };
    for directive in directives {
        if let Some(policy) = directive.args.first() {
            policy.choice("policy", &[("round_robin", ()), ("weighted", ())])?;
        }
        let weight_file = match directive.args.as_slice() {
            [] => None,
            [policy] if policy.as_str() == "round_robin" => None,
            [policy, file] if policy.as_str() == "weighted" => Some(setup.path(file)),
            _ => return Err(directive.usage(USAGE)),
        };
        let mut refresh = Refresh::default();
        for option in &directive.options {
            match (option.name.as_str(), &weight_file) {
                ("reload", Some(_)) => refresh = Refresh::parse(option)?,
                (_, Some(_)) => return Err(option.name.unknown("option", &["reload"])),
                ("prefer", None) => {
                    for network in &option.args {
                        balancer.preferred.push(network.parse("a network")?);
                    }
                }
                (_, None) => return Err(option.name.unknown("option", &["prefer"])),
            }
        }
        balancer.weights = weight_file
            .map(|path| {
                Followed::start(weights::load, Need::Required, path, refresh, directive, setup)
            })
            .transpose()?;
    }
    setup.add(balancer);
    Ok(())
}

struct Balancer {
    /// Without weights, every order is equally likely.
    weights: Option<Followed<Weights>>,
    preferred: Vec<IpNet>,
}

impl Plugin for Balancer {
    #[inline]
    fn on_reply(&self, request: &Request<'_>, outcome: &mut Outcome, reply: &mut Vec<u8>) {
        if matches!(outcome, Outcome::Answered)
            && Section::ALL.iter().any(|&section| header::count(reply, section) > 1)
            && header::rcode(reply) == Rcode::NOERROR
        {
            self.balance(request.query.qtype, reply);
        }
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::Depends(self)
    }
}

impl SetsTerms for Balancer {
    /// The kernel can shuffle addresses, but cannot weigh, prefer or sort.
    fn set_terms(&self, _request: &Request<'_>, reply: &[u8], terms: &mut Terms) -> bool {
        if header::rcode(reply) != Rcode::NOERROR {
            return true;
        }
        let mut layout = Layout::default();
        layout.read(reply);
        terms.shuffled = layout.address_sets().map(|set| set.shuffled()).collect();
        let is_uniform = self.weights.is_none() && self.preferred.is_empty();
        !layout.out_of_order
            && !layout.several_exchangers
            && (is_uniform || terms.shuffled.is_empty())
    }
}

impl Balancer {
    fn balance(&self, qtype: RecordType, reply: &mut Vec<u8>) {
        let uniform = self.weights.is_none();
        let seeks_address = matches!(qtype, RecordType::A | RecordType::AAAA | RecordType::SRV);
        if qtype.is_transfer() || !(uniform || seeks_address) {
            return;
        }
        let mut layout = Layout::default();
        layout.read(reply);
        if layout.out_of_order || (uniform && layout.several_exchangers) {
            reorder(reply);
            layout.read(reply);
        }
        for set in layout.address_sets() {
            match &self.weights {
                None => shuffle(&set, reply),
                Some(weights) => weights::draw_first(weights.get().as_deref(), &set, reply),
            }
            self.prefer(&set, reply);
        }
    }

    fn prefer(&self, set: &AddressSet<'_>, reply: &mut [u8]) {
        let mut placed = 0;
        for network in &self.preferred {
            let unplaced = placed..set.len();
            for index in unplaced {
                if set.address(reply, index).is_some_and(|address| network.contains(&address)) {
                    set.swap(reply, placed, index);
                    placed += 1;
                }
            }
        }
    }
}

fn shuffle(set: &AddressSet<'_>, reply: &mut [u8]) {
    for index in 1..set.len() {
        set.swap(reply, index, rand::random_range(0..=index));
    }
}

/// Sorts each section by rank, and shuffles its MX records. These differ in length and may point
/// into each other, so they cannot be swapped in place and the reply is encoded again.
#[cold]
fn reorder(reply: &mut Vec<u8>) {
    let Ok(mut message) = Decoded::from_vec(reply) else { return };
    let rank = |record: &hickory_proto::rr::Record| {
        Rank::of(RecordType(record.record_type().into())).unwrap_or(Rank::Other)
    };
    for records in [&mut message.answers, &mut message.authorities, &mut message.additionals] {
        // A DNAME stays ahead of the CNAME that was made from it.
        records.sort_by_key(rank);
        let exchangers = records.partition_point(|record| rank(record) < Rank::MailExchanger);
        records[exchangers..].shuffle(&mut rand::rng());
    }
    // A reply that cannot be encoded is sent unchanged.
    editing::send(&message, reply);
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use hickory_proto::op::{OpCode, Query};
    use hickory_proto::rr::rdata::{A, CNAME, MX};
    use hickory_proto::rr::{self, RData, Record};
    use proptest::prelude::*;

    use super::*;

    fn name(text: &str) -> rr::Name {
        rr::Name::from_ascii(text).unwrap()
    }

    fn record(owner: &str, data: RData) -> Record {
        Record::from_rdata(name(owner), 60, data)
    }

    fn address(owner: &str, last: u8) -> Record {
        Record::from_rdata(name(owner), last.into(), RData::A(A::new(192, 0, 2, last)))
    }

    fn encoded(answers: &[Record]) -> Vec<u8> {
        let mut message = Decoded::response(1, OpCode::Query);
        message.add_query(Query::query(name("www.test."), rr::RecordType::A));
        message.add_answers(answers.iter().cloned());
        message.to_vec().unwrap()
    }

    fn balanced(mut reply: Vec<u8>) -> Vec<String> {
        Balancer { weights: None, preferred: Vec::new() }.balance(RecordType::A, &mut reply);
        Decoded::from_vec(&reply).unwrap().answers.iter().map(Record::to_string).collect()
    }

    #[test]
    fn every_order_of_addresses_occurs_behind_an_alias() {
        let alias = record("www.test.", RData::CNAME(CNAME(name("a.cdn.test."))));
        let [one, two, three] = [1, 2, 3].map(|last| address("a.cdn.test.", last));
        let reply = encoded(&[alias.clone(), one, two, three]);
        let orders: HashSet<_> = (0..500).map(|_| balanced(reply.clone())).collect();
        assert_eq!(orders.len(), 6);
        assert!(orders.iter().all(|order| order[0] == alias.to_string()));
    }

    #[test]
    fn an_owner_that_is_spelled_out_stays_where_the_others_point() {
        let reply = encoded(&[address("elsewhere.example.", 1), address("elsewhere.example.", 2)]);
        let orders: HashSet<_> = (0..100).map(|_| balanced(reply.clone())).collect();
        assert_eq!(orders.len(), 2);
    }

    fn any_record() -> impl Strategy<Value = Record> {
        let names =
            || proptest::sample::select(&["www.test.", "a.test.", "b.a.test.", "c.other."][..]);
        (names(), names(), 0..4_u8, any::<u8>()).prop_map(|(owner, target, kind, n)| match kind {
            0 => record(owner, RData::CNAME(CNAME(name(target)))),
            1 => record(owner, RData::MX(MX::new(n.into(), name(target)))),
            _ => address(owner, n),
        })
    }

    proptest! {
        #[test]
        fn records_survive_and_aliases_come_first(
            records in proptest::collection::vec(any_record(), 0..12),
        ) {
            let mut after = balanced(encoded(&records));
            prop_assert!(after.is_sorted_by_key(|record| !record.contains("CNAME")));
            let mut before: Vec<_> = records.iter().map(Record::to_string).collect();
            before.sort();
            after.sort();
            prop_assert_eq!(before, after);
        }

        #[test]
        fn damaged_replies_cause_no_panic(
            records in proptest::collection::vec(any_record(), 2..6),
            damage in proptest::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        ) {
            let mut reply = encoded(&records);
            for (position, byte) in damage {
                *position.get_mut(&mut reply) = byte;
            }
            let preferred = vec!["192.0.2.0/25".parse().unwrap()];
            Balancer { weights: None, preferred }.balance(RecordType::A, &mut reply);
        }
    }
}
