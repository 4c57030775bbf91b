//! A hosts file, indexed by name and by address.

use std::net::IpAddr;

use ahash::AHashMap;
use smallvec::SmallVec;

use crate::plugins::common::Zones;
use crate::wire::{Name, NameRef};

/// More than fit in a reply. A block list gives a million names to 0.0.0.0.
const MAX_RECORDS: usize = 5000;

type Addresses = SmallVec<[IpAddr; 1]>;

/// Which lines count, and for what.
#[derive(Clone)]
pub struct Scope {
    pub zones: Zones,
    pub reverse: bool,
}

#[derive(Default)]
pub struct Table {
    hosts: AHashMap<Name, Addresses>,
    /// The `*.NAME` entries, by NAME.
    wildcards: AHashMap<Name, Addresses>,
    names: AHashMap<IpAddr, SmallVec<[Name; 1]>>,
    entries: usize,
}

impl Table {
    /// Skips whatever it cannot use, as libc does.
    pub fn parse(text: &[u8], scope: &Scope) -> Self {
        let mut table = Self::default();
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        for line in text.split(|&byte| byte == b'\n') {
            let line = line.split(|&byte| byte == b'#').next().unwrap_or_default();
            table.add_line(line.split(u8::is_ascii_whitespace).filter(|w| !w.is_empty()), scope);
        }
        table
    }

    /// Adds an address and its names.
    pub fn add_line<'a>(&mut self, mut words: impl Iterator<Item = &'a [u8]>, scope: &Scope) {
        let Some(address) = words.next().and_then(parse_address) else { return };
        for name in words.filter_map(parse_name).filter(|name| scope.zones.covers(name.as_ref())) {
            self.entries += 1;
            if let Some((b"*", parent)) = name.as_ref().split_first() {
                push(self.wildcards.entry(parent.to_name()).or_default(), || address);
                continue;
            }
            if scope.reverse {
                self.entries += 1;
                push(self.names.entry(address).or_default(), || name.clone());
            }
            push(self.hosts.entry(name).or_default(), || address);
        }
    }

    /// The number of forward and reverse mappings.
    pub fn entries(&self) -> usize {
        self.entries
    }

    #[inline]
    pub fn find(&self, name: NameRef<'_>) -> Found<'_> {
        let wildcard = name.parent().and_then(|parent| self.wildcards.get(parent.wire()));
        Found {
            own: self.hosts.get(name.wire()).map_or(&[], SmallVec::as_slice),
            wildcard: wildcard.map_or(&[], SmallVec::as_slice),
        }
    }

    pub fn names(&self, address: IpAddr) -> &[Name] {
        self.names.get(&address.to_canonical()).map_or(&[], SmallVec::as_slice)
    }
}

/// The addresses that apply to one name.
#[derive(Clone, Copy, Default)]
pub struct Found<'a> {
    own: &'a [IpAddr],
    wildcard: &'a [IpAddr],
}

impl<'a> Found<'a> {
    pub fn is_empty(self) -> bool {
        self.own.is_empty() && self.wildcard.is_empty()
    }

    /// The name's own addresses of one family, or else its wildcard's.
    pub fn of_family(self, in_family: fn(&IpAddr) -> bool) -> impl Iterator<Item = IpAddr> + 'a {
        let addresses = if self.own.iter().any(in_family) { self.own } else { self.wildcard };
        addresses.iter().copied().filter(in_family)
    }
}

fn push<T>(list: &mut SmallVec<[T; 1]>, item: impl FnOnce() -> T) {
    if list.len() < MAX_RECORDS {
        list.push(item());
    }
}

/// An address, less any `%zone`.
pub fn parse_address(word: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(word).ok()?.split('%').next()?;
    text.parse().ok().map(|address: IpAddr| address.to_canonical())
}

pub fn parse_name(word: &[u8]) -> Option<Name> {
    Name::from_labels(word.strip_suffix(b".").unwrap_or(word).split(|&byte| byte == b'.')).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &[u8], zone: &str) -> Table {
        Table::parse(text, &Scope { zones: vec![zone.parse().unwrap()].into(), reverse: true })
    }

    fn addresses(table: &Table, name: &str) -> String {
        let found = table.find(name.parse::<Name>().unwrap().as_ref());
        let all = found.of_family(IpAddr::is_ipv4).chain(found.of_family(IpAddr::is_ipv6));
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
        assert_eq!(table.entries(), 8);
    }

    #[test]
    fn a_wildcard_covers_one_label_and_yields_by_family() {
        let table = table(b"192.0.2.1 *.test\n::1 *.test\n192.0.2.2 own.test", ".");
        assert_eq!(addresses(&table, "any.test"), "192.0.2.1 ::1");
        assert_eq!(addresses(&table, "own.test"), "192.0.2.2 ::1");
        assert_eq!(addresses(&table, "test"), "");
        assert_eq!(addresses(&table, "two.labels.test"), "");
        assert!(table.names("192.0.2.1".parse().unwrap()).is_empty());
    }

    #[test]
    fn one_address_keeps_a_bounded_number_of_names() {
        let text: String = (0..2 * MAX_RECORDS).map(|n| format!("0.0.0.0 n{n}.test\n")).collect();
        let table = table(text.as_bytes(), ".");
        assert_eq!(table.names("0.0.0.0".parse().unwrap()).len(), MAX_RECORDS);
        assert_eq!(addresses(&table, "n9999.test"), "0.0.0.0");
    }
}
