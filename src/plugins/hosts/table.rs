//! A hosts file, indexed by name and by address.
//!
//! Block lists have millions of lines, so no entry has its own allocation. All names share one
//! buffer, and the entries for one name or address form a list linked by index.

use std::hash::Hash;
use std::net::IpAddr;

use ahash::RandomState;
use hashbrown::HashTable;

use crate::dns::Zones;
use crate::dns::wire::{Name, NameError, NameRef, to_ascii};
use crate::support::text::{self, LineWarnings};

/// Bounds the memory that a file of very short names can take.
const MAX_NAMES: usize = 5_000_000;
/// The most records per lookup, more than fit in a reply. A block list has millions for 0.0.0.0.
const MAX_RECORDS: usize = 5000;

/// A position in [`Table::entries`].
type EntryId = u32;
const END: EntryId = EntryId::MAX;

#[derive(Debug, thiserror::Error)]
#[error("it has more than {MAX_NAMES} names")]
pub struct TooManyNames;

/// The zones whose names are loaded, and whether reverse entries are made.
pub struct Scope {
    pub zones: Zones,
    pub reverse: bool,
}

/// One name of one line.
struct Host {
    address: IpAddr,
    name_start: u32,
    name_len: u8,
    /// Whether the name was written `*.NAME`. Only NAME is stored.
    wildcard: bool,
    next_of_name: EntryId,
    next_of_address: EntryId,
}

impl Host {
    fn name<'a>(&self, names: &'a [u8]) -> &'a [u8] {
        &names[self.name_start as usize..][..self.name_len.into()]
    }
}

/// The first entry for each key.
#[derive(Default)]
struct ListHeads {
    firsts: HashTable<EntryId>,
    hasher: RandomState,
}

impl ListHeads {
    #[inline]
    fn first<K: Hash + Eq>(&self, key: K, key_of: impl Fn(EntryId) -> K) -> EntryId {
        if self.firsts.is_empty() {
            return END;
        }
        *self.firsts.find(self.hasher.hash_one(&key), |&id| key_of(id) == key).unwrap_or(&END)
    }

    /// Makes `id` the first entry for its key, and returns the previous first.
    fn prepend<K: Hash + Eq>(&mut self, id: EntryId, key_of: impl Fn(EntryId) -> K) -> EntryId {
        let hash = |&id: &EntryId| self.hasher.hash_one(key_of(id));
        let first = self.firsts.entry(hash(&id), |&other| key_of(other) == key_of(id), hash);
        std::mem::replace(first.or_insert(END).into_mut(), id)
    }
}

#[derive(Default)]
pub struct Table {
    /// In wire format.
    names: Vec<u8>,
    entries: Vec<Host>,
    hosts: ListHeads,
    wildcards: ListHeads,
    addresses: ListHeads,
}

impl Table {
    /// Skips whatever it cannot use, as libc does, but warns of it.
    pub fn parse(
        bytes: &[u8],
        scope: &Scope,
        warnings: &mut LineWarnings,
    ) -> Result<Self, TooManyNames> {
        let text = text::decode(bytes);
        let lines = text::lines(&text).map(|(line, number)| {
            (text::words(line.split('#').next().unwrap_or_default()), number)
        });
        Self::from_lines(lines, scope, warnings)
    }

    /// Each line is an address and its names, with the line's number.
    pub fn from_lines<'a>(
        lines: impl Iterator<Item = (impl Iterator<Item = &'a str>, u32)>,
        scope: &Scope,
        warnings: &mut LineWarnings,
    ) -> Result<Self, TooManyNames> {
        let mut table = Self::default();
        for (words, number) in lines {
            let mut words = words.peekable();
            let Some(first) = words.next() else { continue };
            let Some(address) = parse_address(first) else {
                warnings.add(number, first, "is not an address, so the line is skipped");
                continue;
            };
            if words.peek().is_none() {
                warnings.add(number, first, "has no name");
            }
            for word in words {
                if word.bytes().any(|byte| matches!(byte, b',' | b';' | b'"' | b'\'')) {
                    warnings.add(number, word, "is taken as one name, with its punctuation");
                }
                match parse_name(word) {
                    Ok(name) if scope.zones.covers(name.as_ref()) => {
                        table.push(address, name.as_ref())?;
                    }
                    Ok(_) => {}
                    Err(error) => warnings.add(number, word, format_args!("is skipped: {error}")),
                }
            }
        }
        table.names.shrink_to_fit();
        table.entries.shrink_to_fit();
        table.build_lists(scope.reverse);
        Ok(table)
    }

    fn push(&mut self, address: IpAddr, name: NameRef<'_>) -> Result<(), TooManyNames> {
        if self.entries.len() == MAX_NAMES {
            return Err(TooManyNames);
        }
        let (name, wildcard) = match name.split_first() {
            Some((b"*", parent)) => (parent.wire(), true),
            _ => (name.wire(), false),
        };
        self.entries.push(Host {
            address,
            name_start: self.names.len() as u32,
            name_len: name.len() as u8,
            wildcard,
            next_of_name: END,
            next_of_address: END,
        });
        self.names.extend_from_slice(name);
        Ok(())
    }

    /// Builds the lists by prepending in reverse, so that each ends up in file order.
    fn build_lists(&mut self, reverse: bool) {
        let Self { names, entries, hosts, wildcards, addresses } = self;
        for position in (0..entries.len()).rev() {
            let (id, wildcard) = (position as EntryId, entries[position].wildcard);
            let index = if wildcard { &mut *wildcards } else { &mut *hosts };
            let next = index.prepend(id, |id| entries[id as usize].name(names));
            entries[position].next_of_name = next;
            if reverse && !wildcard {
                let next = addresses.prepend(id, |id| entries[id as usize].address);
                entries[position].next_of_address = next;
            }
        }
    }

    /// The number of forward and reverse mappings.
    pub fn mappings(&self) -> usize {
        let reverse = self.entries.iter().filter(|entry| !entry.wildcard).count();
        self.entries.len() + if self.addresses.firsts.is_empty() { 0 } else { reverse }
    }

    /// The name's own addresses of one family, or else its wildcard's.
    /// `None` if neither the name nor a wildcard for it is known.
    #[inline]
    pub fn find(
        &self,
        name: NameRef<'_>,
        in_family: fn(&IpAddr) -> bool,
    ) -> Option<impl Iterator<Item = IpAddr>> {
        let name_of = |id| self.entries[id as usize].name(&self.names);
        let own = self.hosts.first(name.wire(), name_of);
        let wildcard =
            name.parent().map_or(END, |parent| self.wildcards.first(parent.wire(), name_of));
        let addresses = |first| {
            let entries = self.list(first, |entry| entry.next_of_name);
            entries.map(|entry| entry.address).filter(in_family)
        };
        (own != END || wildcard != END)
            .then(|| addresses(if addresses(own).next().is_some() { own } else { wildcard }))
    }

    /// An address's names, in wire format.
    pub fn names(&self, address: IpAddr) -> impl Iterator<Item = &[u8]> {
        let address_of = |id| self.entries[id as usize].address;
        let first = self.addresses.first(address.to_canonical(), address_of);
        self.list(first, |entry| entry.next_of_address).map(|entry| entry.name(&self.names))
    }

    fn list(&self, first: EntryId, next: fn(&Host) -> EntryId) -> impl Iterator<Item = &Host> {
        let entry = |id: EntryId| self.entries.get(id as usize);
        std::iter::successors(entry(first), move |&last| entry(next(last))).take(MAX_RECORDS)
    }
}

/// An address, less any `%zone`.
pub fn parse_address(word: &str) -> Option<IpAddr> {
    word.split('%').next()?.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// A hosts file has no backslash escapes.
pub fn parse_name(word: &str) -> Result<Name, NameError> {
    let word = to_ascii(word)?;
    Name::from_labels(word.strip_suffix('.').unwrap_or(&word).split('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &[u8], zone: &str) -> Table {
        let scope = Scope { zones: vec![zone.parse().unwrap()].into(), reverse: true };
        Table::parse(text, &scope, &mut LineWarnings::default()).unwrap()
    }

    fn addresses(table: &Table, name: &str) -> String {
        let name: Name = name.parse().unwrap();
        let found =
            [IpAddr::is_ipv4, IpAddr::is_ipv6].map(|family| table.find(name.as_ref(), family));
        let all = found.into_iter().flatten().flatten();
        all.map(|address| address.to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn files_are_read_as_people_write_them() {
        let text = b"\xef\xbb\xbf192.0.2.1\tA.test. b.test#c.test\r\n# \xff\nnonsense a.test\n\
            fe80::1%eth0 a..test a.test a.other\n  ::ffff:192.0.2.2 b.test";
        let table = table(text, "test");
        assert_eq!(addresses(&table, "a.test"), "192.0.2.1 fe80::1");
        assert_eq!(addresses(&table, "b.test"), "192.0.2.1 192.0.2.2");
        assert_eq!(addresses(&table, "c.test"), "");
        assert_eq!(addresses(&table, "a.other"), "");
        assert_eq!(table.mappings(), 8);
    }

    #[test]
    fn a_wildcard_covers_one_label_and_yields_by_family() {
        let table = table(b"192.0.2.1 *.test\n::1 *.test\n192.0.2.2 own.test", ".");
        assert_eq!(addresses(&table, "any.test"), "192.0.2.1 ::1");
        assert_eq!(addresses(&table, "own.test"), "192.0.2.2 ::1");
        assert_eq!(addresses(&table, "test"), "");
        assert_eq!(addresses(&table, "two.labels.test"), "");
        assert!(table.names("192.0.2.1".parse().unwrap()).next().is_none());
    }

    #[test]
    fn one_address_gives_a_bounded_number_of_names() {
        let text: String = (0..2 * MAX_RECORDS).map(|n| format!("0.0.0.0 n{n}.test\n")).collect();
        let table = table(text.as_bytes(), ".");
        assert_eq!(table.names("0.0.0.0".parse().unwrap()).count(), MAX_RECORDS);
        assert_eq!(addresses(&table, "n9999.test"), "0.0.0.0");
    }
}
