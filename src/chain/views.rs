//! Choosing a block on a listener where views let several share a zone.

use std::iter::successors;

use super::{Client, Listener};
use crate::dns::wire::{NameRef, Query, RecordType};
use crate::upstream::Id;

impl Listener {
    /// The zone's handlers, in file order.
    fn handlers_of(&self, zone: NameRef<'_>) -> impl Iterator<Item = usize> {
        let first = if zone.is_root() { self.root } else { self.by_zone.get(zone.wire()).copied() };
        successors(first, |&index| self.handlers[index].next_of_zone)
    }

    /// The handlers whose zone holds the name, in the order in which they are offered the query.
    pub(super) fn candidates<'a>(&'a self, query: &'a Query<'_>) -> impl Iterator<Item = usize> {
        let mut zones: smallvec::SmallVec<[_; 16]> = query.name().ancestors().collect();
        if let (RecordType::DS, [below_root @ .., _]) = (query.qtype, &mut zones[..]) {
            below_root.reverse();
        }
        zones.into_iter().flat_map(|zone| self.handlers_of(zone))
    }

    #[inline(never)]
    pub(super) fn select_among_views(&self, query: &Query<'_>, client: &Client) -> Option<usize> {
        for index in self.candidates(query) {
            let handler = &self.handlers[index];
            match &handler.block.view {
                Some(takes) if takes(&handler.request(query, client)) => return Some(index),
                Some(_) => {}
                None => return Some(index).filter(|_| !handler.block.chain.is_empty()),
            }
        }
        None
    }

    /// The stanzas of the blocks that might have taken a query instead of handler `taken`, had it
    /// come from another client.
    #[cold]
    pub(super) fn stanzas_of_other_views(&self, query: &Query<'_>, taken: usize) -> Box<[Id]> {
        let (own, mut stanzas) = (&self.handlers[taken].block, Vec::new());
        for block in self.candidates(query).map(|index| &self.handlers[index].block) {
            if !std::sync::Arc::ptr_eq(block, own) {
                stanzas.extend(&block.stanza_ids);
            }
            if block.view.is_none() {
                break;
            }
        }
        stanzas.into()
    }

    /// Appends a handler, behind those that its zone already has.
    pub fn add_handler(&mut self, handler: super::ZoneHandler) {
        let (index, zone) = (self.handlers.len(), handler.zone().clone());
        let last = self.handlers_of(zone.as_ref()).last();
        match last {
            Some(last) => self.handlers[last].next_of_zone = Some(index),
            None if zone.as_ref().is_root() => self.root = Some(index),
            None => _ = self.by_zone.insert(zone, index),
        }
        self.has_views |= handler.block.view.is_some();
        self.handlers.push(handler);
    }
}
