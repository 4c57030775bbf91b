//! One zone's records, and which of them a name leads to.

use std::cmp::Ordering;

use ahash::{AHashMap, AHashSet};
use smallvec::SmallVec;

use crate::dns::wire::{Name, NameRef, RecordType};
use crate::dns::zone_text::WireRecord;

pub struct Zone {
    origin: Name,
    /// The owner that the file gives the SOA. The record itself is kept at the apex.
    soa_owner: Name,
    /// A name that only has descendants has no records. Names outside the zone are here too, since
    /// an alias may lead to them.
    nodes: AHashMap<Name, Vec<WireRecord>>,
    /// The owners of NSEC records, in canonical order.
    nsec_owners: Vec<Name>,
}

/// What a zone has for a name.
pub enum Match<'a> {
    /// The name has records.
    Node,
    /// The name has no records, but others lie under it.
    EmptyNode,
    /// This wildcard covers the name.
    Wildcard(Name),
    /// The name is at or below this zone cut.
    Delegation(NameRef<'a>),
    /// The name is below this owner of a DNAME.
    Redirection(NameRef<'a>),
    /// The name does not exist, and nor does this wildcard, which would have covered it.
    Nothing(Option<Name>),
}

impl Zone {
    pub fn new(origin: Name) -> Self {
        let nodes = [(origin.clone(), Vec::new())].into();
        Self { soa_owner: origin.clone(), origin, nodes, nsec_owners: Vec::new() }
    }

    pub fn origin(&self) -> NameRef<'_> {
        self.origin.as_ref()
    }

    pub fn soa_owner(&self) -> NameRef<'_> {
        self.soa_owner.as_ref()
    }

    /// Adds a record. If it will not be served as its author may expect, says so of its owner.
    pub fn insert(&mut self, owner: &Name, record: WireRecord) -> Option<String> {
        if record.rtype == RecordType::SOA {
            return self.set_soa(owner, record);
        }
        let is_inside = owner.as_ref().is_within(self.origin());
        for ancestor in owner.as_ref().ancestors().filter(|_| is_inside) {
            if self.nodes.contains_key(ancestor.wire()) {
                break;
            }
            self.nodes.insert(ancestor.to_name(), Vec::new());
        }
        if record.rtype == RecordType::NSEC && is_inside {
            self.nsec_owners.push(owner.clone());
        }
        let node = self.nodes.entry(owner.clone()).or_default();
        // Looking at one earlier record finds the first conflict, and keeps large sets quick to load.
        let is_data = |it: &&WireRecord| !matches!(it.rtype, RecordType::RRSIG | RecordType::NSEC);
        let hides = is_data(&&record)
            && node.iter().rfind(is_data).is_some_and(|last| {
                [last.rtype, record.rtype].contains(&RecordType::CNAME) && *last != record
            });
        node.push(record);
        if !is_inside {
            Some(format!("is outside {}, so only a CNAME can lead to it", self.origin))
        } else if hides {
            Some("has a CNAME and another record, and the first CNAME is followed".into())
        } else {
            None
        }
    }

    /// As in CoreDNS, the last SOA is the zone's, whatever its owner is.
    fn set_soa(&mut self, owner: &Name, record: WireRecord) -> Option<String> {
        let apex = self.nodes.entry(self.origin.clone()).or_default();
        let earlier = apex.iter().position(|held| held.rtype == RecordType::SOA);
        let differs = earlier.is_some_and(|position| apex.remove(position) != record);
        apex.insert(0, record);
        self.soa_owner = owner.clone();
        if *owner != self.origin {
            Some(format!("has the SOA, but the zone is {}", self.origin))
        } else {
            differs.then(|| "has a second SOA, which replaces the first".to_owned())
        }
    }

    /// Prepares for queries, after the last record. Repeated records are dropped.
    pub fn finish(&mut self) {
        for node in self.nodes.values_mut() {
            if node.len() > 1 {
                let mut seen = AHashSet::new();
                node.retain(|record| seen.insert((record.rtype, record.data.clone())));
                node.sort_by_key(|record| record.rtype);
            }
            node.shrink_to_fit();
        }
        self.nsec_owners.sort_unstable_by(|a, b| canonical_order(a.as_ref(), b.as_ref()));
    }

    /// A name's records of one type, in the order of the file.
    pub fn records(&self, name: NameRef<'_>, rtype: RecordType) -> &[WireRecord] {
        let node = self.nodes.get(name.wire()).map_or(&[][..], Vec::as_slice);
        let from = &node[node.partition_point(|record| record.rtype < rtype)..];
        &from[..from.partition_point(|record| record.rtype == rtype)]
    }

    pub fn has(&self, name: NameRef<'_>, rtype: RecordType) -> bool {
        !self.records(name, rtype).is_empty()
    }

    /// The search of RFC 1034 section 4.3.2, with wildcards (RFC 4592) and DNAME (RFC 6672).
    pub fn find<'a>(&self, name: NameRef<'a>, qtype: RecordType) -> Match<'a> {
        let inside = || name.ancestors().take_while(|it| it.is_within(self.origin()));
        let diversions = inside().filter_map(|ancestor| {
            // The parent side of a cut answers for its DS records.
            let is_ours = ancestor == self.origin() || ancestor == name && qtype == RecordType::DS;
            if ancestor != name && self.has(ancestor, RecordType::DNAME) {
                Some(Match::Redirection(ancestor))
            } else if !is_ours && self.has(ancestor, RecordType::NS) {
                Some(Match::Delegation(ancestor))
            } else {
                None
            }
        });
        match (diversions.last(), self.nodes.get(name.wire())) {
            (Some(highest), _) => highest,
            (None, Some(records)) if records.is_empty() => Match::EmptyNode,
            (None, Some(_)) => Match::Node,
            (None, None) => {
                let encloser = inside().find(|it| self.nodes.contains_key(it.wire()));
                match encloser.and_then(|encloser| encloser.child(b"*").ok()) {
                    Some(wildcard) if self.nodes.contains_key(&wildcard) => {
                        Match::Wildcard(wildcard)
                    }
                    wildcard => Match::Nothing(wildcard),
                }
            }
        }
    }

    /// The owner of the NSEC record that says what `name` has, or that it does not exist.
    pub fn nsec_for(&self, name: NameRef<'_>) -> Option<&Name> {
        let is_before = |owner: &Name| canonical_order(owner.as_ref(), name).is_le();
        self.nsec_owners[..self.nsec_owners.partition_point(is_before)].last()
    }
}

/// RFC 4034 section 6.1.
fn canonical_order(a: NameRef<'_>, b: NameRef<'_>) -> Ordering {
    let (a, b): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = (a.labels().collect(), b.labels().collect());
    a.iter().rev().cmp(b.iter().rev())
}
