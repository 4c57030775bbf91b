//! Classifying a reply, by following its CNAME chain from the question.

use super::message::POINTER;
use super::{Flag, Message, Name, Rcode, Record, RecordType, Section, header};

/// Resolvers give up on longer chains, which also bounds the work on a circular one.
const MAX_ALIASES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyKind {
    /// NOERROR with records of the type asked for, at the name or at the end of its aliases.
    Answer,
    /// NOERROR with records that do not settle the question: the rest of the chain is missing, or
    /// they belong to another name.
    Incomplete,
    /// NOERROR with no answer and no SOA: a referral, or an empty reply.
    Referral,
    /// NOERROR with an SOA and no record of the type asked for.
    NoData,
    /// NXDOMAIN with an SOA and no answer.
    NoDomain,
    /// NXDOMAIN without an SOA, or at the end of an alias chain.
    OtherNoDomain,
    Error,
}

impl<'a> Message<'a> {
    pub fn kind(&self, asked: RecordType) -> ReplyKind {
        let is_asked = |record: &Record| record.rtype == asked || asked == RecordType::ANY;
        let (mut has_asked_type, mut is_direct, mut has_soa) = (false, false, false);
        for record in self.records() {
            match record.section {
                Section::Answer if is_asked(&record) => {
                    has_asked_type = true;
                    is_direct |=
                        self.bytes()[record.start..].starts_with(&[POINTER, header::LEN as u8]);
                }
                Section::Answer => {}
                Section::Authority => has_soa |= record.rtype == RecordType::SOA,
                Section::Additional => break,
            }
        }
        let is_on_chain = || {
            let chain: Vec<_> =
                self.aliases().map(|(_, target)| target).chain(self.name_at(header::LEN)).collect();
            let mut owners = self.answers().filter(is_asked).flat_map(|it| self.name_at(it.start));
            owners.any(|owner| chain.contains(&owner))
        };
        let is_empty = header::count(self.bytes(), Section::Answer) == 0;
        match self.rcode() {
            Rcode::NOERROR if is_direct || has_asked_type && is_on_chain() => ReplyKind::Answer,
            Rcode::NOERROR if has_soa && !has_asked_type => ReplyKind::NoData,
            Rcode::NOERROR if is_empty => ReplyKind::Referral,
            Rcode::NOERROR => ReplyKind::Incomplete,
            Rcode::NXDOMAIN if has_soa && is_empty => ReplyKind::NoDomain,
            Rcode::NXDOMAIN => ReplyKind::OtherNoDomain,
            _ => ReplyKind::Error,
        }
    }

    /// The CNAME records that lead on from the name asked for, in order, each with its target.
    pub fn aliases(&self) -> impl Iterator<Item = (Record, Name)> + use<'a> {
        let message = *self;
        let owned_by = move |name: &Name| {
            let mut aliases = message.answers().filter(|record| record.rtype == RecordType::CNAME);
            let found = aliases.find(|it| message.name_at(it.start).is_ok_and(|it| it == *name))?;
            Some((found, message.name_at(found.rdata().start).ok()?))
        };
        let has_any = self.answers().any(|record| record.rtype == RecordType::CNAME);
        let first = has_any.then(|| owned_by(&self.name_at(header::LEN).ok()?)).flatten();
        std::iter::successors(first, move |(_, target)| owned_by(target)).take(MAX_ALIASES)
    }

    pub fn answers(&self) -> impl Iterator<Item = Record> + use<'a> {
        self.records().take_while(|record| record.section == Section::Answer)
    }

    /// Whether the reply is empty, and from a server that is neither recursive nor authoritative.
    /// glibc treats such a reply as a failure.
    pub fn is_lame(&self) -> bool {
        let bytes = self.bytes();
        header::count(bytes, Section::Answer) == 0
            && !header::flag(bytes, Flag::Authoritative)
            && !header::flag(bytes, Flag::RecursionAvailable)
            && header::count(bytes, Section::Additional) == u16::from(self.opt().is_some())
            && self.rcode() == Rcode::NOERROR
    }
}
