//! The records that are chosen for a reply, and writing them out.

use std::sync::Arc;

use ahash::AHashSet;

use super::zone::Zone;
use crate::chain::Step;
use crate::dns::wire::{
    CLASSIC_UDP_SIZE, Flag, MAX_MESSAGE, Message, Name, NameRef, Owner, Query, Rcode, RecordType,
    Reply, Section, header,
};
use crate::dns::zone_text::WireRecord;
use crate::plugins::common::joining;

/// Bounds the work for a huge set of records. Compression seldom saves more than this allows for.
const MAX_UNCOMPRESSED: usize = 4 * MAX_MESSAGE;
/// A compressed owner, and the type, class, TTL and length.
const RECORD_HEAD: usize = 12;

pub struct Draft {
    pub zone: Arc<Zone>,
    pub rcode: Rcode,
    pub is_authoritative: bool,
    wants_dnssec: bool,
    records: Vec<(Section, Name, WireRecord)>,
    /// The names whose addresses, or whose NSEC records, have been added.
    added: AHashSet<(Name, RecordType)>,
    size: usize,
}

impl Draft {
    pub fn new(zone: &Arc<Zone>, query: &Query<'_>) -> Self {
        Self {
            zone: zone.clone(),
            rcode: Rcode::NOERROR,
            is_authoritative: true,
            wants_dnssec: query.dnssec_ok(),
            records: Vec::new(),
            added: AHashSet::new(),
            size: 0,
        }
    }

    /// Returns whether there is room for more.
    pub fn push(&mut self, section: Section, owner: NameRef<'_>, record: &WireRecord) -> bool {
        if !self.is_full() {
            self.size += RECORD_HEAD + record.data.len();
            self.records.push((section, owner.to_name(), record.clone()));
        }
        !self.is_full()
    }

    fn is_full(&self) -> bool {
        self.size > MAX_UNCOMPRESSED
    }

    /// Adds the records that `node` has of one type, under the name `owner`. Their signatures and
    /// the addresses of the hosts that they name come too.
    pub fn add_as(
        &mut self,
        section: Section,
        owner: NameRef<'_>,
        node: NameRef<'_>,
        rtype: RecordType,
    ) {
        let zone = self.zone.clone();
        let signatures =
            if self.wants_dnssec { zone.records(node, RecordType::RRSIG) } else { &[] };
        let covering = signatures.iter().filter(|it| it.data.starts_with(&rtype.0.to_be_bytes()));
        // The zone's own servers in the authority section need no addresses.
        let needs_hosts = section == Section::Answer || node != zone.origin();
        for record in zone.records(node, rtype).iter().chain(covering) {
            if !self.push(section, owner, record) {
                break;
            }
            let host = host_offset(record.rtype).filter(|_| needs_hosts);
            if let Some(host) = host.and_then(|at| Name::at_start_of(record.data.get(at..)?)) {
                self.add_addresses(host);
            }
        }
    }

    pub fn add(&mut self, section: Section, node: NameRef<'_>, rtype: RecordType) {
        self.add_as(section, node, node, rtype);
    }

    fn add_addresses(&mut self, host: Name) {
        if host.as_ref().is_within(self.zone.origin())
            && self.added.insert((host.clone(), RecordType::A))
        {
            self.add(Section::Additional, host.as_ref(), RecordType::A);
            self.add(Section::Additional, host.as_ref(), RecordType::AAAA);
        }
    }

    pub fn add_soa(&mut self, section: Section) {
        let zone = self.zone.clone();
        self.add_as(section, zone.soa_owner(), zone.origin(), RecordType::SOA);
    }

    pub fn add_name_servers(&mut self) {
        let zone = self.zone.clone();
        self.add(Section::Authority, zone.origin(), RecordType::NS);
    }

    /// Adds the NS records of a zone cut, and says whether the zone below is signed.
    pub fn add_referral(&mut self, cut: NameRef<'_>) {
        self.add(Section::Authority, cut, RecordType::NS);
        if self.wants_dnssec && self.zone.has(cut, RecordType::DS) {
            self.add(Section::Authority, cut, RecordType::DS);
        } else {
            self.prove(cut);
        }
    }

    /// For a client that validates, adds the NSEC record that shows what `name` lacks.
    pub fn prove(&mut self, name: NameRef<'_>) {
        if self.wants_dnssec
            && let Some(owner) = self.zone.nsec_for(name).cloned()
            && self.added.insert((owner.clone(), RecordType::NSEC))
        {
            self.add(Section::Authority, owner.as_ref(), RecordType::NSEC);
        }
    }

    /// Writes the reply. The answers of `found`, the reply for an alias's target, follow its own.
    pub fn send(
        mut self,
        query: &Query<'_>,
        found: Option<&Message<'_>>,
        buffer: &mut Vec<u8>,
    ) -> Step {
        if let Some(found) = found {
            for record in found.answers() {
                let at = host_offset(record.rtype).map(|at| record.rdata().start + at);
                if let Some(host) = at.and_then(|at| found.name_at(at).ok()) {
                    self.add_addresses(host);
                }
            }
        }
        let mut reply = Reply::new(buffer, query, self.rcode);
        for wanted in Section::ALL {
            for (section, owner, record) in self.records.iter().filter(|it| it.0 == wanted) {
                let is_as_asked = query.question().starts_with(owner.as_ref().wire());
                let owner = if is_as_asked { Owner::Question } else { Owner::Name(owner.as_ref()) };
                reply.record(*section, owner, record.rtype, record.ttl, &[&record.data]);
            }
        }
        let is_cut = found.is_some_and(|found| header::flag(found.bytes(), Flag::Truncated));
        header::set_flag(buffer, Flag::Truncated, is_cut || self.is_full());
        header::set_flag(buffer, Flag::Authoritative, self.is_authoritative);
        // A short reply needs no compression, and still has room for an OPT.
        if found.is_none() && buffer.len() <= usize::from(CLASSIC_UDP_SIZE) / 2 {
            return Step::Reply;
        }
        joining::send(joining::join(buffer, found, joining::answers), buffer)
    }
}

/// Where the data of this type names a host whose addresses the client will want next.
fn host_offset(rtype: RecordType) -> Option<usize> {
    match rtype {
        RecordType::NS => Some(0),
        RecordType::MX | RecordType::SVCB | RecordType::HTTPS => Some(2),
        RecordType::SRV => Some(6),
        _ => None,
    }
}
