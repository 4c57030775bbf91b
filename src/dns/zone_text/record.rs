//! From the words of an entry to a record.

use std::sync::Arc;

use hickory_proto::rr::{DNSClass, RData, Record};
use hickory_proto::serialize::binary::{BinDecoder, Restrict};
use hickory_proto::serialize::txt::parse_ttl;

use super::Word;
use super::data::parse_data;
use crate::dns::to_hickory;
use crate::dns::wire::{Class, Name, RecordType};

/// A record without its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WireRecord {
    pub rtype: RecordType,
    pub class: Class,
    pub ttl: u32,
    /// In wire format, with no compressed name, and at most 65535 bytes long.
    pub data: Arc<[u8]>,
}

/// The values for fields that a record omits.
#[derive(Clone)]
pub struct Defaults {
    pub origin: Name,
    pub ttl: u32,
}

impl Defaults {
    pub fn under(origin: Name) -> Self {
        Self { origin, ttl: 3600 }
    }
}

/// The words of a record after its owner.
pub struct Fields<'a> {
    pub ttl_and_class: &'a [Word],
    pub rtype: &'a Word,
    pub data: &'a [Word],
}

impl<'a> Fields<'a> {
    /// Splits `words` around the record type, which is at `type_position`.
    pub fn split(words: &'a [Word], type_position: usize) -> Option<Self> {
        let (ttl_and_class, rest) = words.split_at_checked(type_position)?;
        let (rtype, data) = rest.split_first()?;
        Some(Self { ttl_and_class, rtype, data })
    }

    pub fn record(&self, owner: &Name, defaults: &Defaults) -> Result<Record, String> {
        let WireRecord { rtype, class, ttl, data } = self.wire_record(defaults)?;
        let length = Restrict::new(data.len() as u16);
        let data = RData::read(&mut BinDecoder::new(&data), rtype.0.into(), length)
            .map_err(|error| format!("bad {rtype} record: {error}"))?;
        let mut record = Record::from_rdata(to_hickory(owner.as_ref()), ttl, data);
        record.dns_class = DNSClass::from(class.0);
        Ok(record)
    }

    pub fn wire_record(&self, defaults: &Defaults) -> Result<WireRecord, String> {
        let (mut ttl, mut class) = (defaults.ttl, Class::IN);
        for word in self.ttl_and_class {
            match word.text.parse() {
                Ok(named) => class = named,
                Err(_) => ttl = parse_seconds(word)?,
            }
        }
        let rtype = self.rtype.text.parse::<RecordType>().map_err(|error| error.to_string())?;
        let data = parse_data(rtype, self.data, &defaults.origin)
            .map_err(|error| format!("bad {rtype} record: {error}"))?;
        Ok(WireRecord { rtype, class, ttl, data: data.into() })
    }
}

/// Whether a word that follows the owner comes before the type.
pub fn is_ttl_or_class(word: &Word) -> bool {
    word.text.starts_with(|c: char| c.is_ascii_digit()) || word.text.parse::<Class>().is_ok()
}

/// A number of seconds, which may have units as in `1h30m`.
pub fn parse_seconds(word: &Word) -> Result<u32, String> {
    parse_ttl(&word.text).map_err(|_| format!("`{}` is not a number of seconds", word.text))
}

/// A name, which is relative to `origin` unless it ends in a dot.
pub fn parse_name(word: &Word, origin: &Name) -> Result<Name, String> {
    let text = word.text.as_str();
    if text == "@" {
        return Ok(origin.clone());
    }
    let is_unescaped =
        |before: &str| (before.len() - before.trim_end_matches('\\').len()).is_multiple_of(2);
    let absolute = text.strip_suffix('.').is_some_and(is_unescaped);
    let name = text.parse::<Name>().and_then(|name| match absolute {
        true => Ok(name),
        false => Name::from_labels(name.as_ref().labels().chain(origin.as_ref().labels())),
    });
    name.map_err(|error| format!("`{text}` is not a name: {error}"))
}

#[cfg(test)]
mod tests {
    use super::super::Lexer;
    use super::*;

    fn record(text: &str) -> Result<String, String> {
        let words = Lexer::new(text).next_entry().unwrap().unwrap().words;
        let defaults = Defaults::under("example".parse().unwrap());
        let position = words[1..].iter().take_while(|word| is_ttl_or_class(word)).count();
        let owner = parse_name(&words[0], &defaults.origin)?;
        Ok(Fields::split(&words[1..], position).unwrap().record(&owner, &defaults)?.to_string())
    }

    #[test]
    fn records_are_read_in_each_form() {
        let cases = [
            ("my_host A 192.0.2.1", "my_host.example. 3600 IN A 192.0.2.1"),
            ("a.test. in 1h30m aaaa ::1", "a.test. 5400 IN AAAA ::1"),
            ("www 5 CNAME @", "www.example. 5 IN CNAME example."),
            ("@ MX 10 mail", "example. 3600 IN MX 10 mail.example."),
            (r"@ SOA @ a\. 1 1h 2 3 4", r"example. 3600 IN SOA example. a\..example. 1 3600 2 3 4"),
            (r#"@ CH TXT ( "a b" \099 )"#, "example. 3600 CH TXT a bc"),
            (r"@ TYPE1 \# 4 c000 0201", "example. 3600 IN A 192.0.2.1"),
            (r#"@ CAA 0 issue "ca.test""#, r#"example. 3600 IN CAA 0 issue "ca.test""#),
        ];
        for (text, expected) in cases {
            assert_eq!(record(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn faults_name_the_word_to_blame() {
        let cases = [
            ("a A 1.2.3", "bad A record: `1.2.3` is not an IPv4 address"),
            ("a MX mail", "bad MX record: it takes 2 values, not 1"),
            ("a 5x A 192.0.2.1", "`5x` is not a number of seconds"),
            ("a..b A 192.0.2.1", "`a..b` is not a name: the name has an empty label"),
            (r"a OPT \# 0", "bad OPT record: no zone can hold one"),
            (r"a TYPE999 \# 2 00", "bad TYPE999 record: expected 2 bytes in hex"),
        ];
        for (text, expected) in cases {
            assert_eq!(record(text), Err(expected.to_owned()));
        }
    }
}
