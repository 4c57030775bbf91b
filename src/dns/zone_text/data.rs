//! From the words of a record's data to its wire format.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use data_encoding::{BASE64, Encoding, HEXLOWER_PERMISSIVE};
use jiff::civil::DateTime;

use super::{Word, location, parse_name, parse_seconds, service_parameters, unescape};
use crate::dns::wire::{Name, NameRef, RecordType};

const MAX_STRING: usize = 255;

const ALGORITHMS: &[(&str, u8)] = &[
    ("RSAMD5", 1),
    ("DH", 2),
    ("DSA", 3),
    ("RSASHA1", 5),
    ("RSASHA256", 8),
    ("RSASHA512", 10),
    ("ECDSAP256SHA256", 13),
    ("ECDSAP384SHA384", 14),
    ("ED25519", 15),
    ("ED448", 16),
];
const CERTIFICATE_TYPES: &[(&str, u8)] = &[
    ("PKIX", 1),
    ("SPKI", 2),
    ("PGP", 3),
    ("IPKIX", 4),
    ("ISPKI", 5),
    ("IPGP", 6),
    ("ACPKIX", 7),
    ("IACPKIX", 8),
    ("URI", 253),
    ("OID", 254),
];

/// A value that is one word.
#[derive(Clone, Copy)]
enum Value {
    Ipv4,
    Ipv6,
    U8,
    U16,
    U32,
    Seconds,
    /// `YYYYMMDDHHMMSS`, or Unix time.
    Time,
    Type,
    Algorithm,
    CertificateType,
    /// This many bytes in hex, with dashes between them.
    Eui(usize),
    /// A name, in lower case.
    Domain,
    /// A name that keeps its capitals, which people may see or a signature may cover.
    SpelledDomain,
    /// A string with its length before it.
    Text,
    /// A string that runs to the end of the data.
    LastText,
}

/// What the words after those values are.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Nothing,
    Texts,
    Hex,
    Base64,
    Types,
    ServiceParameters,
    Location,
}

fn layout(rtype: RecordType) -> Option<(&'static [Value], Rest)> {
    use RecordType as T;
    use Rest::*;
    use Value::*;
    Some(match rtype {
        T::A => (&[Ipv4], Nothing),
        T::AAAA => (&[Ipv6], Nothing),
        T::NS | T::CNAME => (&[Domain], Nothing),
        T::PTR | T::DNAME | T::MD | T::MF | T::MB | T::MG | T::MR => (&[SpelledDomain], Nothing),
        T::MX => (&[U16, Domain], Nothing),
        T::AFSDB | T::RT | T::KX | T::LP => (&[U16, SpelledDomain], Nothing),
        T::RP | T::MINFO | T::TALINK => (&[SpelledDomain, SpelledDomain], Nothing),
        T::PX => (&[U16, SpelledDomain, SpelledDomain], Nothing),
        T::SRV => (&[U16, U16, U16, SpelledDomain], Nothing),
        T::SOA => (&[Domain, Domain, U32, Seconds, Seconds, Seconds, Seconds], Nothing),
        T::HINFO => (&[Text, Text], Nothing),
        T::NAPTR => (&[U16, U16, Text, Text, Text, SpelledDomain], Nothing),
        T::CAA => (&[U8, Text, LastText], Nothing),
        T::URI => (&[U16, U16, LastText], Nothing),
        T::EUI48 => (&[Eui(6)], Nothing),
        T::EUI64 => (&[Eui(8)], Nothing),
        T::TXT | T::SPF | T::RESINFO => (&[], Texts),
        T::SVCB | T::HTTPS => (&[U16, Domain], ServiceParameters),
        T::LOC => (&[], Location),
        T::SSHFP => (&[U8, U8], Hex),
        T::TLSA | T::SMIMEA => (&[U8, U8, U8], Hex),
        T::ZONEMD => (&[U32, U8, U8], Hex),
        T::DS | T::CDS | T::DLV => (&[U16, Algorithm, U8], Hex),
        T::OPENPGPKEY | T::DHCID => (&[], Base64),
        T::CERT => (&[CertificateType, U16, Algorithm], Base64),
        T::DNSKEY | T::CDNSKEY | T::KEY => (&[U16, U8, Algorithm], Base64),
        T::RRSIG | T::SIG => (&[Type, Algorithm, U8, U32, Time, Time, U16, Domain], Base64),
        T::NSEC => (&[SpelledDomain], Types),
        T::CSYNC => (&[U32, U16], Types),
        _ => return None,
    })
}

pub fn parse_data(rtype: RecordType, words: &[Word], origin: &Name) -> Result<Vec<u8>, String> {
    let mut wire = Vec::new();
    match (words, layout(rtype)) {
        _ if matches!(rtype.0, 0 | 41 | 128..=255) => return Err("no zone can hold one".into()),
        _ if matches!(rtype, RecordType::NSEC3 | RecordType::NSEC3PARAM) => {
            return Err("NSEC3 is not supported: sign the zone with NSEC".into());
        }
        ([], _) => return Err("it has no data".into()),
        ([marker, length, digits @ ..], layout) if marker.text == r"\#" && !marker.quoted => {
            wire = generic_data(length, digits)?;
            if layout.is_some_and(|(values, rest)| !fits(values, rest, &wire)) {
                return Err("these bytes are not data of that type".into());
            }
        }
        (_, None) => return Err(r"this type is only supported in the form `\# LENGTH HEX`".into()),
        (_, Some((values, rest))) => {
            let split = words.split_at_checked(values.len());
            let Some((first, others)) = split.filter(|it| rest != Rest::Nothing || it.1.is_empty())
            else {
                let least = if rest == Rest::Nothing { "" } else { "at least " };
                return Err(format!(
                    "it takes {least}{} values, not {}",
                    values.len(),
                    words.len()
                ));
            };
            for (value, word) in values.iter().zip(first) {
                value.write(word, origin, &mut wire)?;
            }
            rest.write(others, &mut wire)?;
        }
    }
    if wire.len() > u16::MAX.into() {
        Err("it is longer than 65535 bytes".into())
    } else {
        Ok(wire)
    }
}

impl Value {
    fn write(self, word: &Word, origin: &Name, wire: &mut Vec<u8>) -> Result<(), String> {
        let text = word.text.as_str();
        match self {
            Self::Ipv4 => wire.extend(parse::<Ipv4Addr>(text, "an IPv4 address")?.octets()),
            Self::Ipv6 => wire.extend(parse::<Ipv6Addr>(text, "an IPv6 address")?.octets()),
            Self::U8 => wire.push(parse(text, "an 8-bit number")?),
            Self::U16 => wire.extend(parse::<u16>(text, "a 16-bit number")?.to_be_bytes()),
            Self::U32 => wire.extend(parse::<u32>(text, "a 32-bit number")?.to_be_bytes()),
            Self::Seconds => wire.extend(parse_seconds(word)?.to_be_bytes()),
            Self::Time => wire.extend(time(text)?.to_be_bytes()),
            Self::Type => wire.extend(parse::<RecordType>(text, "a type")?.0.to_be_bytes()),
            Self::Algorithm => match mnemonic(ALGORITHMS, text) {
                Some(number) => wire.push(number),
                None => wire.push(parse(text, "an algorithm")?),
            },
            Self::CertificateType => match mnemonic(CERTIFICATE_TYPES, text) {
                Some(number) => wire.extend([0, number]),
                None => wire.extend(parse::<u16>(text, "a type of certificate")?.to_be_bytes()),
            },
            Self::Eui(length) => {
                let bytes = HEXLOWER_PERMISSIVE.decode(text.replace('-', "").as_bytes()).ok();
                let bytes = bytes.filter(|bytes| bytes.len() == length);
                wire.extend(bytes.ok_or_else(|| format!("`{text}` is not {length} bytes in hex"))?);
            }
            Self::Domain => wire.extend(parse_name(word, origin)?.as_ref().wire()),
            Self::SpelledDomain => wire.extend(spelled(parse_name(word, origin)?.as_ref(), text)),
            Self::Text => push_string(&text_bytes(text)?, wire)?,
            Self::LastText => wire.extend(text_bytes(text)?),
        }
        Ok(())
    }

    /// How many of the bytes at the start of `data` this value takes.
    fn length_in(self, data: &[u8]) -> Option<usize> {
        Some(match self {
            Self::U8 | Self::Algorithm => 1,
            Self::U16 | Self::Type | Self::CertificateType => 2,
            Self::Ipv4 | Self::U32 | Self::Seconds | Self::Time => 4,
            Self::Ipv6 => 16,
            Self::Eui(length) => length,
            Self::Domain | Self::SpelledDomain => Name::at_start_of(data)?.as_ref().wire().len(),
            Self::Text => 1 + usize::from(*data.first()?),
            Self::LastText => data.len(),
        })
    }
}

impl Rest {
    fn write(self, words: &[Word], wire: &mut Vec<u8>) -> Result<(), String> {
        match self {
            Self::Nothing => {}
            Self::Texts => {
                for word in words {
                    let bytes = text_bytes(&word.text)?;
                    if bytes.is_empty() {
                        wire.push(0);
                    }
                    bytes.chunks(MAX_STRING).try_for_each(|string| push_string(string, wire))?;
                }
            }
            Self::Hex => {
                wire.extend(decode(&HEXLOWER_PERMISSIVE, words).ok_or("the hex is broken")?)
            }
            Self::Base64 => wire.extend(decode(&BASE64, words).ok_or("the base64 is broken")?),
            Self::Types => type_bitmaps(words, wire)?,
            Self::ServiceParameters => service_parameters::write(words, wire)?,
            Self::Location => wire.extend(location::parse(words).ok_or(location::USAGE)?),
        }
        Ok(())
    }
}

/// Whether `data` has these values, so that its names can be read.
fn fits(values: &[Value], rest: Rest, mut data: &[u8]) -> bool {
    let mut skip = |value: Value| {
        data = data.get(value.length_in(data)?..)?;
        Some(data.len())
    };
    let mut left = usize::MAX;
    for &value in values {
        let Some(after) = skip(value) else { return false };
        left = after;
    }
    match rest {
        Rest::Nothing => left == 0,
        Rest::Texts => std::iter::from_fn(|| skip(Value::Text)).last() == Some(0),
        _ => true,
    }
}

pub(super) fn parse<T: FromStr>(text: &str, what: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("`{text}` is not {what}"))
}

pub(super) fn text_bytes(text: &str) -> Result<Vec<u8>, String> {
    unescape(text).ok_or_else(|| format!("`{text}` has a broken backslash escape"))
}

pub(super) fn push_string(string: &[u8], wire: &mut Vec<u8>) -> Result<(), String> {
    wire.push(u8::try_from(string.len()).map_err(|_| "a string is longer than 255 bytes")?);
    wire.extend(string);
    Ok(())
}

fn mnemonic(known: &[(&str, u8)], text: &str) -> Option<u8> {
    known.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, number)| number)
}

/// The wire format of `name`, with the capitals of the text that it was read from.
fn spelled(name: NameRef<'_>, text: &str) -> Vec<u8> {
    let mut wire = name.wire().to_vec();
    // Each dot stands where a length does, so the two line up after the first length.
    let typed = unescape(text).filter(|_| text.is_ascii()).unwrap_or_default();
    for (byte, typed) in wire[1..].iter_mut().zip(typed) {
        if typed.to_ascii_lowercase() == *byte {
            *byte = typed;
        }
    }
    wire
}

/// Seconds since 1970, modulo 2^32 (RFC 4034 section 3.1.5).
fn time(text: &str) -> Result<u32, String> {
    if text.len() != "YYYYMMDDHHMMSS".len() {
        return parse(text, "a time");
    }
    let two_digits = |at: usize| text.get(at..at + 2)?.parse::<i8>().ok();
    let date = || {
        let (year, [month, day, hour, minute, second]) =
            (text.get(..4)?.parse().ok()?, [4, 6, 8, 10, 12].map(two_digits));
        DateTime::new(year, month?, day?, hour?, minute?, second?, 0).ok()
    };
    let date = date().ok_or_else(|| format!("`{text}` is not a time"))?;
    Ok(date.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_secs() as u32)
}

/// RFC 4034 section 4.1.2.
fn type_bitmaps(words: &[Word], wire: &mut Vec<u8>) -> Result<(), String> {
    let mut windows = BTreeMap::<u8, Vec<u8>>::new();
    for word in words {
        let [window, bit] = parse::<RecordType>(&word.text, "a type")?.0.to_be_bytes();
        let (bitmap, index) = (windows.entry(window).or_default(), usize::from(bit / 8));
        bitmap.resize(bitmap.len().max(index + 1), 0);
        bitmap[index] |= 0x80 >> (bit % 8);
    }
    for (window, bitmap) in windows {
        wire.push(window);
        push_string(&bitmap, wire)?;
    }
    Ok(())
}

fn decode(encoding: &Encoding, words: &[Word]) -> Option<Vec<u8>> {
    let joined: String = words.iter().map(|word| word.text.as_str()).collect();
    encoding.decode(joined.as_bytes()).ok()
}

/// The form `\# LENGTH HEX...` of RFC 3597.
fn generic_data(length: &Word, digits: &[Word]) -> Result<Vec<u8>, String> {
    let length: usize = parse(&length.text, "a length")?;
    let data = decode(&HEXLOWER_PERMISSIVE, digits).filter(|data| data.len() == length);
    data.ok_or_else(|| format!("expected {length} bytes in hex"))
}

#[cfg(test)]
mod tests {
    use super::super::Lexer;
    use super::*;

    fn data(text: &str) -> Result<Vec<u8>, String> {
        let words = Lexer::new(text).next_entry().unwrap().unwrap().words;
        parse_data(words[0].text.parse().unwrap(), &words[1..], &"z".parse().unwrap())
    }

    #[test]
    fn values_have_their_wire_format() {
        let cases: [(&str, &[u8]); 8] = [
            (r"PTR My\ Printer\..Lab", b"\x0bMy Printer.\x03Lab\x01z\0"),
            ("CNAME WWW.Lab.", b"\x03www\x03lab\0"),
            ("NSEC @ A MX TYPE257", b"\x01z\0\0\x02\x40\x01\x01\x01\x40"),
            (
                "RRSIG A ED25519 1 5 19700102000001 7 9 . AQ ID",
                b"\0\x01\x0f\x01\0\0\0\x05\0\x01\x51\x81\0\0\0\x07\0\x09\0\x01\x02\x03",
            ),
            ("HTTPS 0 @", b"\0\0\x01z\0"),
            (
                r#"SVCB 1 . port=53 alpn="h2,a\\,b""#,
                b"\0\x01\0\0\x01\0\x07\x02h2\x03a,b\0\x03\0\x02\0\x35",
            ),
            ("LOC 0 0 1 N 0 W 1m", b"\0\x12\x16\x13\x80\0\x03\xe8\x80\0\0\0\0\x98\x96\xe4"),
            (r"TXT \# 3 016100", b"\x01a\0"),
        ];
        for (text, expected) in cases {
            assert_eq!(data(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn bytes_in_hex_must_suit_their_type() {
        for text in [r"A \# 3 010203", r"MX \# 4 000ac000", r"CNAME \# 2 0161", r"TXT \# 2 0561"] {
            assert_eq!(data(text).unwrap_err(), "these bytes are not data of that type", "{text}");
        }
    }
}
