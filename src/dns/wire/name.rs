//! Domain names in one canonical form: uncompressed wire format, in lower case.

use std::borrow::{Borrow, Cow};
use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use smallvec::SmallVec;

use crate::support::text::OddCharacter;

pub(super) const MAX_NAME: usize = 255;
pub(super) const MAX_LABEL: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the name has an empty label")]
    EmptyLabel,
    #[error("a label is longer than 63 bytes")]
    LongLabel,
    #[error("the name is longer than 255 bytes")]
    LongName,
    #[error("the name has a broken backslash escape")]
    BadEscape,
    #[error("the name holds {0}")]
    Odd(OddCharacter),
    #[error("a label is not ASCII, and has no xn-- form")]
    NotIdna,
}

/// An owned name. Maps keyed by it can be searched with [`NameRef::wire`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Box<[u8]>);

/// A borrowed name, often a suffix of another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NameRef<'a>(pub(super) &'a [u8]);

/// An owned name that needs no allocation unless it is long.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InlineName(SmallVec<[u8; 56]>);

impl InlineName {
    pub fn as_ref(&self) -> NameRef<'_> {
        NameRef(&self.0)
    }
}

impl From<NameRef<'_>> for InlineName {
    fn from(name: NameRef<'_>) -> Self {
        Self(SmallVec::from_slice(name.0))
    }
}

impl Name {
    pub fn root() -> Self {
        NameRef::ROOT.to_name()
    }

    pub fn as_ref(&self) -> NameRef<'_> {
        NameRef(&self.0)
    }

    pub fn from_labels<L: AsRef<[u8]>>(
        labels: impl IntoIterator<Item = L>,
    ) -> Result<Self, NameError> {
        let mut wire = Vec::new();
        for label in labels {
            let label = label.as_ref();
            match label.len() {
                0 => return Err(NameError::EmptyLabel),
                length @ 1..=MAX_LABEL => wire.push(length as u8),
                _ => return Err(NameError::LongLabel),
            }
            wire.extend(label.iter().map(u8::to_ascii_lowercase));
            if wire.len() >= MAX_NAME {
                return Err(NameError::LongName);
            }
        }
        wire.push(0);
        Ok(Self(wire.into()))
    }

    /// The name that `bytes` begin with, in wire format. `None` if it is compressed or cut short.
    pub fn at_start_of(mut bytes: &[u8]) -> Option<Self> {
        let mut labels = Vec::new();
        while let (&length @ 1.., rest) = bytes.split_first()? {
            let (label, rest) = rest.split_at_checked(length.into())?;
            labels.push(label);
            bytes = rest;
        }
        Self::from_labels(labels).ok()
    }

    /// The reverse zones that exactly cover a network: one if its prefix ends on an octet
    /// (IPv6: nibble), otherwise one for each value of the partial digit.
    pub fn reverse_zones(network: IpNet) -> Vec<Self> {
        let digit_bits = if network.addr().is_ipv4() { 8 } else { 4 };
        let digits = network.prefix_len().div_ceil(digit_bits);
        let subnets = network.trunc().subnets(digits * digit_bits).into_iter().flatten();
        subnets.filter_map(|subnet| Self::reverse_prefix(subnet.addr(), digits.into())).collect()
    }

    fn reverse_prefix(address: IpAddr, digits: usize) -> Option<Self> {
        let (all, family): (Vec<String>, _) = match address {
            IpAddr::V4(v4) => (v4.octets().iter().map(u8::to_string).collect(), "in-addr"),
            IpAddr::V6(v6) => {
                (format!("{:032x}", v6.to_bits()).chars().map(Into::into).collect(), "ip6")
            }
        };
        let labels = all.iter().take(digits).rev().map(String::as_str);
        Self::from_labels(labels.chain([family, "arpa"])).ok()
    }
}

impl<'a> NameRef<'a> {
    pub const ROOT: NameRef<'static> = NameRef(&[0]);

    pub fn wire(self) -> &'a [u8] {
        self.0
    }

    pub fn to_name(self) -> Name {
        Name(self.0.into())
    }

    pub fn is_root(self) -> bool {
        self.0.len() == 1
    }

    /// The first label and the rest; `None` for the root.
    pub fn split_first(self) -> Option<(&'a [u8], Self)> {
        let (&length, rest) = self.0.split_first().filter(|(length, _)| **length != 0)?;
        let (label, parent) = rest.split_at_checked(length.into())?;
        Some((label, Self(parent)))
    }

    pub fn parent(self) -> Option<Self> {
        self.split_first().map(|(_, parent)| parent)
    }

    /// This name, its parent, and so on up to and including the root.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |name| name.parent())
    }

    /// The labels from left to right.
    pub fn labels(self) -> impl Iterator<Item = &'a [u8]> {
        self.ancestors().filter_map(|name| Some(name.split_first()?.0))
    }

    /// Whether this name is `zone` or lies under it.
    pub fn is_within(self, zone: NameRef<'_>) -> bool {
        zone.is_root()
            || (self.0.ends_with(zone.0)
                && self.ancestors().any(|name| name.0.len() == zone.0.len()))
    }

    pub fn child(self, label: &[u8]) -> Result<Name, NameError> {
        Name::from_labels(
            std::iter::once(label).chain(self.labels().map(|label| -> &[u8] { label })),
        )
    }

    /// The address that a complete `in-addr.arpa` or `ip6.arpa` name stands for.
    pub fn reverse_address(self) -> Option<IpAddr> {
        let digits = |count| self.labels().take(count).map(|label| str::from_utf8(label).ok());
        if self.ancestors().nth(4).is_some_and(|zone| zone.0 == b"\x07in-addr\x04arpa\0") {
            let mut octets = [0; 4];
            for (octet, text) in octets.iter_mut().rev().zip(digits(4)) {
                let text = text.filter(|text| *text == "0" || !text.starts_with(['0', '+']))?;
                *octet = text.parse().ok()?;
            }
            return Some(Ipv4Addr::from(octets).into());
        }
        self.ancestors().nth(32).filter(|zone| zone.0 == b"\x03ip6\x04arpa\0")?;
        let mut bits = 0;
        for (position, text) in digits(32).enumerate() {
            bits |= u128::from_str_radix(text.filter(|text| text.len() == 1)?, 16).ok()?
                << (4 * position);
        }
        Some(Ipv6Addr::from_bits(bits).into())
    }
}

/// A typed name, or part of one, with each label that is not ASCII in its xn-- form (UTS #46).
///
/// A label with a backslash escape is left alone, as DNS-SD's names are raw UTF-8.
pub fn to_ascii(text: &str) -> Result<Cow<'_, str>, NameError> {
    if let Some(odd) = OddCharacter::all_in(text).find(|odd| !odd.is_joiner()) {
        return Err(NameError::Odd(odd));
    }
    if text.is_ascii() {
        return Ok(text.into());
    }
    let mut is_escaped = false;
    let labels = text.split(|c| {
        let is_dot = c == '.' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_dot
    });
    let converted = labels.map(|label| match label.is_ascii() || label.contains('\\') {
        true => Ok(label.to_owned()),
        false => idna::domain_to_ascii(label).map_err(|_| {
            OddCharacter::all_in(label).next().map_or(NameError::NotIdna, NameError::Odd)
        }),
    });
    Ok(converted.collect::<Result<Vec<_>, _>>()?.join(".").into())
}

/// Takes zone-file text, with or without the final dot, and in any script.
impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let text = to_ascii(text)?;
        if text == "." {
            return Ok(Self::root());
        }
        let mut labels = Vec::new();
        let mut label = Vec::new();
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'.' => labels.push(std::mem::take(&mut label)),
                b'\\' => label.push(read_escape(&mut bytes).ok_or(NameError::BadEscape)?),
                _ => label.push(byte),
            }
        }
        if !label.is_empty() || labels.is_empty() {
            labels.push(label);
        }
        Self::from_labels(labels)
    }
}

/// Reads what follows a backslash: one literal byte, or three decimal digits.
pub fn read_escape(bytes: &mut impl Iterator<Item = u8>) -> Option<u8> {
    let first = bytes.next()?;
    if !first.is_ascii_digit() {
        return Some(first);
    }
    str::from_utf8(&[first, bytes.next()?, bytes.next()?]).ok()?.parse().ok()
}

/// Zone-file text with the final dot. It is printable ASCII without spaces, whatever the name holds.
impl fmt::Display for NameRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() {
            return f.write_char('.');
        }
        for label in self.labels() {
            for &byte in label {
                match byte {
                    b'.' | b'\\' | b'"' | b'\'' | b'(' | b')' | b';' | b'@' => {
                        write!(f, "\\{}", char::from(byte))?;
                    }
                    b'!'..=b'~' => f.write_char(byte.into())?,
                    _ => write!(f, "\\{byte:03}")?,
                }
            }
            f.write_char('.')?;
        }
        Ok(())
    }
}

impl fmt::Debug for NameRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_ref().fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Name {
        text.parse().unwrap()
    }

    #[test]
    fn text_is_lowered_and_escaped() {
        assert_eq!(name("WWW.Example").to_string(), "www.example.");
        assert_eq!(name("a\\.b\\010 c.").to_string(), "a\\.b\\010\\032c.");
    }

    #[test]
    fn other_scripts_mean_their_ascii_form() {
        for typed in ["bücher.example", "BÜCHER.example.", "bu\u{308}cher。example"] {
            assert_eq!(name(typed).to_string(), "xn--bcher-kva.example.");
        }
        assert_eq!(name("_a.*.faß").to_string(), "_a.*.xn--fa-hia.");
        assert_eq!(name("نامه\u{200c}ای").to_string(), "xn--mgba3gch31f060k.");
        assert_eq!(name(r"a\.ü.ü").to_string(), r"a\.\195\188.xn--tda.");
        for (typed, cause) in [
            ("“a”", "U+201C"),
            ("a\u{200b}", "U+200B"),
            ("a\u{200d}b", "U+200D"),
            ("a–b", "U+2013"),
            ("\u{301}a", "no xn-- form"),
        ] {
            let error = typed.parse::<Name>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn bad_text_names_its_fault() {
        assert_eq!("".parse::<Name>(), Err(NameError::EmptyLabel));
        assert_eq!("a..b".parse::<Name>(), Err(NameError::EmptyLabel));
        assert_eq!("a\\999".parse::<Name>(), Err(NameError::BadEscape));
        assert_eq!("a".repeat(64).parse::<Name>(), Err(NameError::LongLabel));
        assert_eq!("a.".repeat(128).parse::<Name>(), Err(NameError::LongName));
        assert!("a.".repeat(127).parse::<Name>().is_ok());
    }

    #[test]
    fn zones_match_on_label_boundaries() {
        assert!(name("a.example").as_ref().is_within(name("example").as_ref()));
        assert!(!name("a\\007example").as_ref().is_within(name("example").as_ref()));
        assert!(!name("example").as_ref().is_within(name("a.example").as_ref()));
    }

    #[test]
    fn networks_become_reverse_zones() {
        let zones = |network: &str| Name::reverse_zones(network.parse().unwrap());
        assert_eq!(
            zones("10.0.0.0/23"),
            [name("0.0.10.in-addr.arpa"), name("1.0.10.in-addr.arpa")]
        );
        assert_eq!(zones("fc00::/7"), [name("c.f.ip6.arpa"), name("d.f.ip6.arpa")]);
        assert_eq!(zones("0.0.0.0/0"), [name("in-addr.arpa")]);
    }

    #[test]
    fn reverse_names_give_back_their_address() {
        for address in ["192.0.2.10", "2001:db8::f1"] {
            let address: IpAddr = address.parse().unwrap();
            let zones = Name::reverse_zones(address.into());
            assert_eq!(zones[0].as_ref().reverse_address(), Some(address));
        }
        assert_eq!(name("01.2.0.192.in-addr.arpa").as_ref().reverse_address(), None);
        assert_eq!(name("2.0.192.in-addr.arpa").as_ref().reverse_address(), None);
    }
}
