//! One `forward` line of a block, with its options. `cache` and the configuration read these too.

use std::sync::{Arc, OnceLock};

use crate::chain::Request;
use crate::dns::Zones;
use crate::dns::wire::{Message, Name, NameRef, Rcode, Section, header};
use crate::upstream::{self, StanzaSpec, ZoneRoute};

/// A block's stanzas, for a plugin that is loaded before they are.
pub type LaterStanzas = Arc<OnceLock<Arc<[Stanza]>>>;

pub struct Stanza {
    pub spec: Arc<StanzaSpec>,
    pub from: Name,
    pub except: Zones,
    pub next_on: NextStanzaOn,
    /// For each of the block's server zones, its position among the spec's zones.
    pub route_zones: Box<[usize]>,
}

/// The replies that send a query on to the following stanza.
#[derive(Default)]
pub struct NextStanzaOn {
    pub rcodes: Vec<Rcode>,
    pub on_nodata: bool,
}

/// The stanzas that a query for `name` may come to.
pub fn reached_by<'a>(
    stanzas: &'a [Stanza],
    name: NameRef<'a>,
) -> impl Iterator<Item = &'a Stanza> {
    let mut goes_on = true;
    let matching = stanzas.iter().filter(move |stanza| stanza.matches(name));
    matching.take_while(move |stanza| std::mem::replace(&mut goes_on, !stanza.next_on.is_never()))
}

impl Stanza {
    pub fn route(&self, request: &Request<'_>) -> Option<Arc<upstream::Route>> {
        self.spec.stanza.route(self.route_zones[request.server_zone.index], request.query.name())
    }

    pub fn with_route<T>(
        &self,
        request: &Request<'_>,
        visit: impl FnOnce(&ZoneRoute) -> T,
    ) -> Option<T> {
        let zone = self.route_zones[request.server_zone.index];
        self.spec.stanza.with_route(zone, request.query.name(), visit)
    }

    pub fn matches(&self, name: NameRef<'_>) -> bool {
        name.is_within(self.from.as_ref()) && !self.except.covers(name)
    }
}

impl NextStanzaOn {
    pub fn is_never(&self) -> bool {
        self.rcodes.is_empty() && !self.on_nodata
    }

    pub fn applies_to(&self, reply: &[u8]) -> bool {
        let Ok(rcode) = Message::parse(reply).map(|reply| reply.rcode()) else { return false };
        let is_nodata = rcode == Rcode::NOERROR && header::count(reply, Section::Answer) == 0;
        self.rcodes.contains(&rcode) || self.on_nodata && is_nodata
    }
}

/// Whether an upstream that a query may go to is known to send it back.
pub fn loops_for(stanzas: &[Stanza], request: &Request<'_>) -> bool {
    let (name, qtype) = (request.query.name(), request.query.qtype);
    let mut routes = reached_by(stanzas, name).filter_map(|stanza| stanza.route(request));
    routes.any(|route| route.members.iter().any(|member| member.loops.covers(name, qtype)))
}
