//! The part of Go's template language that `template` supports: what may stand in `{{ }}`.

use std::borrow::Cow;

use crate::chain::Request;
use crate::dns::wire::{Class, Name, RecordType};
use crate::plugins::common::go_regex::Regex;
use crate::plugins::common::parse_unsigned;
use crate::plugins::metadata::Metadata;

pub const SUPPORTED: &str = "unloop supports .Name, .Zone, .Class, .Type, .Regex, .Remote, \
    .Group.NAME, index .Match N, index .Group \"NAME\", .Question.Name, .Question.Qtype, \
    .Question.Qclass, .Message.Id, .Meta \"LABEL\" and parseInt FIELD BASE BITS";
/// How deep brackets and `parseInt` may nest.
const MAX_DEPTH: usize = 8;

/// What a template knows about the query that it matched.
pub struct TemplateData<'a> {
    pub request: &'a Request<'a>,
    pub metadata: &'a Metadata,
    pub name: &'a str,
    pub zone: &'a Name,
    pub class: Class,
    pub rtype: RecordType,
    pub regex: &'a Regex,
    pub groups: Vec<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Name,
    Zone,
    Class,
    Type,
    Regex,
    Remote,
    ClassNumber,
    TypeNumber,
    Id,
    Match(usize),
    Group(String),
    Text(String),
    Meta(String),
    Integer { digits: Box<Field>, base: u32, bits: u32 },
}

/// Splits at the spaces that are outside quotes and brackets.
fn split_words(action: &str) -> Vec<&str> {
    let (mut quote, mut depth) = (None, 0);
    let is_gap = |c: char| {
        match c {
            _ if quote.is_some() => quote = quote.filter(|&open| open != c),
            '"' | '`' => quote = Some(c),
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => return depth == 0 && c.is_whitespace(),
        }
        false
    };
    action.split(is_gap).filter(|word| !word.is_empty()).collect()
}

/// The text of a string that has no escapes.
fn unquoted(word: &str) -> Option<&str> {
    let within = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('`')).filter(|text| !text.contains(['"', '`', '\\']))
}

impl Field {
    /// Reads the text between the braces.
    pub fn parse(action: &str) -> Option<Self> {
        Self::parse_nested(action, 0)
    }

    fn parse_nested(action: &str, depth: usize) -> Option<Self> {
        let inner = |text| (depth < MAX_DEPTH).then(|| Self::parse_nested(text, depth + 1))?;
        Some(match split_words(action)[..] {
            [".Name" | ".Question.Name"] => Self::Name,
            [".Zone"] => Self::Zone,
            [".Class"] => Self::Class,
            [".Type"] => Self::Type,
            [".Regex"] => Self::Regex,
            [".Remote"] => Self::Remote,
            [".Question.Qclass"] => Self::ClassNumber,
            [".Question.Qtype"] => Self::TypeNumber,
            [".Message.Id"] => Self::Id,
            [".Meta", label] => Self::Meta(unquoted(label)?.to_owned()),
            ["index", ".Match", number] => Self::Match(number.parse().ok()?),
            ["index", ".Group", key] => Self::group(unquoted(key)?)?,
            ["parseInt", digits, base, bits] => Self::Integer {
                digits: Box::new(inner(digits)?),
                base: base.parse().ok().filter(|base| matches!(base, 0 | 2..=36))?,
                bits: bits.parse().ok().filter(|&bits| bits <= u64::BITS)?,
            },
            [word] if word.starts_with('(') => inner(word[1..].strip_suffix(')')?)?,
            [word] => match unquoted(word) {
                Some(text) => Self::Text(text.to_owned()),
                None => Self::group(word.strip_prefix(".Group.")?)?,
            },
            _ => return None,
        })
    }

    /// The metadata label that it reads, if any.
    pub fn label(&self) -> Option<&str> {
        match self {
            Self::Meta(label) => Some(label),
            Self::Integer { digits, .. } => digits.label(),
            _ => None,
        }
    }

    fn group(key: &str) -> Option<Self> {
        let plain = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_');
        plain.then(|| key.parse().map_or_else(|_| Self::Group(key.to_owned()), Self::Match))
    }

    /// Whether this has a value after `regex` has matched.
    pub fn is_defined_by(&self, regex: &Regex) -> bool {
        match self {
            Self::Match(number) => *number < regex.group_count(),
            Self::Group(name) => regex.group_named(name).is_some(),
            Self::Integer { digits, .. } => digits.is_defined_by(regex),
            _ => true,
        }
    }

    pub fn value<'a>(&'a self, data: &'a TemplateData<'_>) -> Result<Cow<'a, str>, String> {
        let query = data.request.query;
        let group = |number: Option<usize>| {
            let text = number.and_then(|number| data.groups.get(number).copied());
            text.ok_or_else(|| format!("`{}` lacks a group that is used", data.regex))
        };
        Ok(match self {
            Self::Name => data.name.into(),
            Self::Zone => data.zone.to_string().into(),
            Self::Class => data.class.to_string().into(),
            Self::Type => data.rtype.to_string().into(),
            Self::Regex => data.regex.to_string().replace('\\', r"\\").into(),
            Self::Remote => data.request.client.peer.ip().to_string().into(),
            Self::ClassNumber => query.qclass.0.to_string().into(),
            Self::TypeNumber => query.qtype.0.to_string().into(),
            Self::Id => query.id().to_string().into(),
            Self::Match(number) => group(Some(*number))?.into(),
            Self::Group(name) => group(data.regex.group_named(name))?.into(),
            Self::Text(text) => text.into(),
            Self::Meta(label) => data.metadata.get(label, data.request).unwrap_or_default().into(),
            Self::Integer { digits, base, bits } => {
                let digits = digits.value(data)?;
                let fits = |number: &u64| *bits == 0 || u64::BITS - number.leading_zeros() <= *bits;
                let number = parse_unsigned(&digits, *base).filter(fits).ok_or_else(|| {
                    format!("`{digits}` is not a number of {bits} bits in base {base}")
                })?;
                number.to_string().into()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_named_in_three_ways() {
        assert_eq!(Field::parse(" .Group.a_1 "), Some(Field::Group("a_1".into())));
        assert_eq!(Field::parse("index .Group \"a\""), Some(Field::Group("a".into())));
        assert_eq!(Field::parse("index .Group `2`"), Some(Field::Match(2)));
        assert_eq!(Field::parse("index  .Match 2"), Some(Field::Match(2)));
    }

    #[test]
    fn the_rest_of_the_language_is_refused() {
        let actions =
            ["", "if .Name", ".Group.a|len", ".Meta", "(.Name", "parseInt .Group.a 1 8", ".name"];
        for action in actions {
            assert_eq!(Field::parse(action), None, "{action}");
        }
    }
}
