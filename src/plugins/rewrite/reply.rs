//! What the rules that matched a query do to its reply.

use std::ops::RangeInclusive;
use std::sync::Arc;

use hickory_proto::op::Message as Decoded;
use hickory_proto::rr::rdata::NULL;
use hickory_proto::rr::{self, RData, Record};
use hickory_proto::serialize::binary::BinDecodable;

use super::edns::{Revert, read_options, write_options};
use super::pattern::{NameText, Substitution};
use crate::chain::{Outcome, Request, Step};
use crate::dns::wire::{Message, Name, Query, Rcode, RecordType, header};
use crate::dns::{from_hickory, to_hickory};
use crate::plugins::common::editing;

/// Which of a record's names a rule changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameField {
    Owner,
    Value,
    Both,
}

#[derive(Clone)]
pub struct Rename {
    pub target: NameField,
    pub names: Arc<Substitution>,
}

/// Changes to make to a reply. Each list is in rule order, and is applied in reverse.
#[derive(Default)]
pub struct ReplyEdits {
    /// Whether the question's name was changed, which moves everything after it.
    pub renamed_question: bool,
    pub renames: Vec<Rename>,
    pub aliases: Vec<Arc<Substitution>>,
    pub ttls: Vec<RangeInclusive<u32>>,
    pub rcodes: Vec<(Rcode, Rcode)>,
    pub reverts: Vec<Revert>,
}

impl ReplyEdits {
    /// Turns the reply to the rewritten query into one to the client's.
    pub fn apply(self, request: &Request<'_>, outcome: Outcome, reply: &mut Vec<u8>) -> Step {
        let replaces = |rcode| self.rcodes.iter().any(|&(from, _)| from == rcode);
        match &outcome {
            Outcome::Answered => {}
            Outcome::Failed(failure) if replaces(failure.rcode) => {}
            Outcome::Failed(_) | Outcome::Dropped => return outcome.into(),
        }
        let retargeted = self.retarget(reply);
        if retargeted.is_none() && !self.renamed_question && self.renames.is_empty() {
            return self.patch(request.query, reply);
        }
        editing::decoded(reply, |message, reply| {
            let Some((index, target)) = retargeted else {
                return self.rebuild(request.query, message, reply);
            };
            let new_target = to_hickory(target.as_ref());
            let prepare = move |message: &mut Decoded, _: &Decoded| {
                message.answers.truncate(index + 1);
                if let Some(RData::CNAME(alias)) = message.answers.last_mut().map(|r| &mut r.data) {
                    alias.0 = new_target;
                }
                message.answers.retain(|record| record.record_type() == rr::RecordType::CNAME);
            };
            editing::resolve_alias(
                request,
                target.as_ref(),
                message,
                prepare,
                |request, message, reply| self.rebuild(request.query, message, reply),
            )
        })
    }

    /// The first CNAME among the answers that a `cname` rule changes, and its new target.
    fn retarget(&self, reply: &[u8]) -> Option<(usize, Name)> {
        let message = Message::parse(reply).ok().filter(|_| !self.aliases.is_empty())?;
        message.answers().enumerate().filter(|(_, it)| it.rtype == RecordType::CNAME).find_map(
            |(index, record)| {
                let old = message.name_at(record.rdata().start).ok()?;
                Some((index, self.aliases.iter().rev().find_map(|rule| renamed(rule, &old))?))
            },
        )
    }

    fn rebuild(self, query: &Query<'_>, mut message: Decoded, reply: &mut Vec<u8>) -> Step {
        // Use the client's question, so that compression cannot change a name's letter case.
        message.queries =
            hickory_proto::op::Query::from_bytes(query.question()).into_iter().collect();
        let sections = [&mut message.answers, &mut message.authorities, &mut message.additionals];
        let is_opt = |record: &&mut Record| record.record_type() == rr::RecordType::OPT;
        for record in sections.into_iter().flatten().filter(|record| !is_opt(record)) {
            self.renames.iter().rev().for_each(|rename| rename.apply(record));
        }
        match editing::send(&message, reply) {
            Step::Reply => self.patch(query, reply),
            failure => failure,
        }
    }

    /// Applies the changes that move no record: ID, TTLs, EDNS options and response code.
    fn patch(self, query: &Query<'_>, reply: &mut Vec<u8>) -> Step {
        query.adopt(reply);
        let Ok(message) = Message::parse(reply) else { return Step::servfail("malformed reply") };
        let (old_rcode, has_opt) = (message.rcode(), message.opt().is_some());
        if !self.ttls.is_empty() {
            let records: Vec<_> = message
                .records()
                .filter(|r| r.rtype != RecordType::OPT && r.rtype != RecordType::TSIG)
                .collect();
            for record in records {
                let clamp = |ttl: u32, to: &RangeInclusive<u32>| ttl.clamp(*to.start(), *to.end());
                record.set_ttl(reply, self.ttls.iter().rfold(record.ttl, clamp));
            }
        }
        if has_opt && !self.reverts.is_empty() {
            let mut options = read_options(reply);
            self.reverts.into_iter().rev().for_each(|revert| revert.apply(&mut options));
            write_options(reply, &options);
        }
        let replace = |rcode, &(from, to): &(Rcode, Rcode)| if rcode == from { to } else { rcode };
        let rcode = self.rcodes.iter().rfold(old_rcode, replace);
        if rcode != old_rcode {
            set_rcode(reply, rcode);
        }
        Step::Reply
    }
}

/// Sets all twelve bits of the code, of which the OPT holds the upper eight.
fn set_rcode(reply: &mut Vec<u8>, rcode: Rcode) {
    header::set_rcode(reply, rcode);
    let upper = u32::from(rcode.0 >> 4) << 24;
    if upper != 0 {
        let options = read_options(reply);
        write_options(reply, &options);
    }
    if let Some(opt) = Message::parse(reply).ok().and_then(|message| message.opt()) {
        opt.set_ttl(reply, opt.ttl & 0x00ff_ffff | upper);
    }
}

impl Rename {
    fn apply(&self, record: &mut Record) {
        if self.target != NameField::Value {
            self.change(&mut record.name);
        }
        if self.target == NameField::Owner {
            return;
        }
        match &mut record.data {
            RData::CNAME(data) => self.change(&mut data.0),
            RData::NS(data) => self.change(&mut data.0),
            RData::PTR(data) => self.change(&mut data.0),
            RData::MX(data) => self.change(&mut data.exchange),
            RData::SRV(data) => self.change(&mut data.target),
            RData::NAPTR(data) => self.change(&mut data.replacement),
            RData::SOA(data) => self.change(&mut data.mname),
            RData::Unknown { code: rr::RecordType::DNAME, rdata } => {
                let old = rr::Name::from_bytes(&rdata.anything).ok();
                if let Some(new) = old.and_then(|old| renamed(&self.names, &from_hickory(&old))) {
                    *rdata = NULL::with(new.as_ref().wire().into());
                }
            }
            _ => {}
        }
    }

    fn change(&self, name: &mut rr::Name) {
        if let Some(new) = renamed(&self.names, &from_hickory(name)) {
            *name = to_hickory(new.as_ref());
        }
    }
}

/// A name in a reply stays as it is if the rule does not match it, or gives no valid name.
fn renamed(rule: &Substitution, name: &Name) -> Option<Name> {
    rule.apply(NameText::new(name.as_ref()).as_str())?.parse().ok()
}
