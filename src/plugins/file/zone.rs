//! One zone's records, held and searched by hickory-server.
//!
//! A separate index decides which names exist. hickory-server would scan the whole zone for each
//! denial, and would let a wildcard answer for a name that has records of another type.

use ahash::AHashMap;
use futures_util::FutureExt;
use hickory_proto::rr::{self, LowerName, Record};
use hickory_server::store::in_memory::InMemoryZoneHandler;
use hickory_server::zone_handler::{AuthLookup, AxfrPolicy, LookupOptions, ZoneHandler, ZoneType};
use smallvec::SmallVec;

use crate::dns::wire::{Name, NameRef, RecordType};
use crate::dns::{from_hickory, to_hickory};

/// Limits load time: hickory-server copies a record set each time that a record is added.
const MAX_SET: u16 = 1000;

/// The types that a name has, each with its number of records. Empty if it only has descendants.
type Node = SmallVec<[(RecordType, u16); 2]>;

pub struct Zone {
    origin: Name,
    store: InMemoryZoneHandler,
    nodes: AHashMap<Name, Node>,
}

/// What a zone has for a name.
pub enum Match {
    /// The node of the name itself, or of the wildcard that covers it.
    Node(Name),
    /// The name is at or below this zone cut.
    Delegation(Name),
    Nothing,
}

impl Zone {
    pub fn new(origin: Name) -> Self {
        let apex = to_hickory(origin.as_ref());
        let store = InMemoryZoneHandler::empty(apex, ZoneType::Primary, AxfrPolicy::Deny);
        Self { nodes: [(origin.clone(), Node::new())].into(), origin, store }
    }

    pub fn origin(&self) -> NameRef<'_> {
        self.origin.as_ref()
    }

    /// Adds a record. A record outside the zone can never be asked for, and is skipped.
    pub fn insert(&mut self, record: Record) -> Result<(), String> {
        let (owner, rtype) = (from_hickory(&record.name), type_of(&record));
        if rtype == RecordType::SOA && owner != self.origin {
            return Err(format!("the SOA is for {owner}, but the zone is {}", self.origin));
        }
        if rtype == RecordType::DNAME || record.dns_class != rr::DNSClass::IN {
            return Err(format!("{} {rtype} records are not supported", record.dns_class));
        }
        if !owner.as_ref().is_within(self.origin()) {
            return Ok(());
        }
        for ancestor in owner.as_ref().ancestors() {
            if self.nodes.contains_key(ancestor.wire()) {
                break;
            }
            self.nodes.insert(ancestor.to_name(), Node::new());
        }
        let node = self.nodes.entry(owner.clone()).or_default();
        if node.iter().any(|&(held, _)| [held, rtype].contains(&RecordType::CNAME)) {
            return Err(format!("{owner} has a CNAME and another record"));
        }
        match node.iter_mut().find(|(held, _)| *held == rtype) {
            Some((_, MAX_SET)) => {
                return Err(format!("{owner} has over {MAX_SET} {rtype} records"));
            }
            Some((_, count)) => *count += 1,
            None => node.push((rtype, 1)),
        }
        // After the checks above, the store can reject only a duplicate, which is harmless.
        self.store.upsert_mut(record, 0);
        Ok(())
    }

    pub fn has(&self, name: NameRef<'_>, rtype: RecordType) -> bool {
        self.nodes.get(name.wire()).is_some_and(|node| node.iter().any(|(held, _)| *held == rtype))
    }

    pub fn is_empty_node(&self, name: NameRef<'_>) -> bool {
        self.nodes.get(name.wire()).is_some_and(Node::is_empty)
    }

    /// The search of RFC 1034 section 4.3.2, with wildcards as RFC 4592 has them.
    pub fn find(&self, name: NameRef<'_>, qtype: RecordType) -> Match {
        let cuts = name.ancestors().filter(|&ancestor| {
            // The parent side of a cut answers for its DS records.
            let asked_here = ancestor == name && qtype == RecordType::DS;
            ancestor != self.origin() && !asked_here && self.has(ancestor, RecordType::NS)
        });
        if let Some(cut) = cuts.last() {
            return Match::Delegation(cut.to_name());
        }
        let exists = |name: &NameRef<'_>| self.nodes.contains_key(name.wire());
        match name.ancestors().find(exists) {
            Some(encloser) if encloser == name => Match::Node(name.to_name()),
            encloser => {
                let wildcard = encloser.and_then(|encloser| encloser.child(b"*").ok());
                wildcard.filter(|name| exists(&name.as_ref())).map_or(Match::Nothing, Match::Node)
            }
        }
    }

    pub fn records(&self, node: NameRef<'_>, rtype: RecordType) -> Vec<Record> {
        self.lookup(node, rtype).iter().flatten().cloned().collect()
    }

    /// The zone's addresses for the hosts named in a node's records of one type.
    pub fn additionals(&self, node: NameRef<'_>, rtype: RecordType) -> Vec<Record> {
        let lookup = self.lookup(node, rtype);
        let found = lookup.iter().filter_map(AuthLookup::additionals).flatten();
        let is_own_address = |record: &&Record| {
            record.data.ip_addr().is_some()
                && self.has(from_hickory(&record.name).as_ref(), type_of(record))
        };
        found.filter(is_own_address).cloned().collect()
    }

    fn lookup(&self, node: NameRef<'_>, rtype: RecordType) -> Option<AuthLookup> {
        if !self.has(node, rtype) {
            return None;
        }
        let name = LowerName::from(to_hickory(node));
        let lookup = self.store.lookup(&name, rtype.0.into(), None, LookupOptions::default());
        // The lookup awaits only a free lock, but tokio's task budget could still make it yield.
        tokio::task::unconstrained(lookup).now_or_never()?.map_result()?.ok()
    }
}

fn type_of(record: &Record) -> RecordType {
    RecordType(record.record_type().into())
}
