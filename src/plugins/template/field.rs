//! The part of Go's template language that `template` supports: what may stand in `{{ }}`.

use std::borrow::Cow;

use regex::{Captures, Regex};

use crate::chain::Request;
use crate::dns::wire::{Class, Name, RecordType};

pub const SUPPORTED: &str = "unloop supports .Name, .Zone, .Class, .Type, .Regex, .Remote, \
    .Group.NAME, index .Match N, index .Group \"NAME\", .Question.Name, .Question.Qtype, \
    .Question.Qclass and .Message.Id";

/// What a template knows about the query that it matched.
pub struct TemplateData<'a> {
    pub request: &'a Request<'a>,
    pub name: &'a str,
    pub zone: &'a Name,
    pub class: Class,
    pub rtype: RecordType,
    pub regex: &'a Regex,
    pub groups: Captures<'a>,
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
}

impl Field {
    /// Reads the text between the braces.
    pub fn parse(action: &str) -> Option<Self> {
        Some(match action.split_whitespace().collect::<Vec<_>>()[..] {
            [".Name" | ".Question.Name"] => Self::Name,
            [".Zone"] => Self::Zone,
            [".Class"] => Self::Class,
            [".Type"] => Self::Type,
            [".Regex"] => Self::Regex,
            [".Remote"] => Self::Remote,
            [".Question.Qclass"] => Self::ClassNumber,
            [".Question.Qtype"] => Self::TypeNumber,
            [".Message.Id"] => Self::Id,
            ["index", ".Match", number] => Self::Match(number.parse().ok()?),
            ["index", ".Group", key] => {
                let unquoted = |quote| key.strip_prefix(quote)?.strip_suffix(quote);
                Self::group(unquoted('"').or_else(|| unquoted('`'))?)?
            }
            [path] => Self::group(path.strip_prefix(".Group.")?)?,
            _ => return None,
        })
    }

    fn group(key: &str) -> Option<Self> {
        let plain = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_');
        plain.then(|| key.parse().map_or_else(|_| Self::Group(key.to_owned()), Self::Match))
    }

    /// Whether this has a value after `regex` has matched.
    pub fn is_defined_by(&self, regex: &Regex) -> bool {
        match self {
            Self::Match(number) => *number < regex.captures_len(),
            Self::Group(name) => regex.capture_names().any(|known| known == Some(name)),
            _ => true,
        }
    }

    pub fn value<'a>(&self, data: &'a TemplateData<'_>) -> Option<Cow<'a, str>> {
        let query = data.request.query;
        let group = |found: Option<regex::Match<'a>>| found.map_or("", |text| text.as_str()).into();
        self.is_defined_by(data.regex).then(|| match self {
            Self::Name => data.name.into(),
            Self::Zone => data.zone.to_string().into(),
            Self::Class => data.class.to_string().into(),
            Self::Type => data.rtype.to_string().into(),
            Self::Regex => data.regex.as_str().replace('\\', r"\\").into(),
            Self::Remote => data.request.client.peer.ip().to_string().into(),
            Self::ClassNumber => query.qclass.0.to_string().into(),
            Self::TypeNumber => query.qtype.0.to_string().into(),
            Self::Id => query.id().to_string().into(),
            Self::Match(number) => group(data.groups.get(*number)),
            Self::Group(name) => group(data.groups.name(name)),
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
        let actions = [
            "",
            "if .Name",
            ".Group.a|len",
            ".Meta \"a/b\"",
            "- .Name",
            "parseInt .Group.a 16 8",
            ".name",
        ];
        for action in actions {
            assert_eq!(Field::parse(action), None, "{action}");
        }
    }
}
