//! Matching and replacing names as plain text: in lower case, with the final dot.

use std::fmt::{self, Write};

use smallvec::SmallVec;

use crate::corefile::{Diagnostic, Token};
use crate::dns::wire::NameRef;
use crate::plugins::common::go_regex::Regex;
use crate::plugins::common::lowered;

/// A name's text, stored inline because every query is matched against the rules.
pub struct NameText(SmallVec<[u8; 256]>);

impl NameText {
    pub fn new(name: NameRef<'_>) -> Self {
        let mut text = Self(SmallVec::new());
        let _ = write!(text, "{name}");
        text
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl Write for NameText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend(text.bytes());
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchKind {
    Exact,
    Prefix,
    Suffix,
    Substring,
    Regex,
}

impl MatchKind {
    pub fn parse(word: &Token) -> Result<Self, Diagnostic> {
        let kinds = [
            ("exact", Self::Exact),
            ("prefix", Self::Prefix),
            ("suffix", Self::Suffix),
            ("substring", Self::Substring),
            ("regex", Self::Regex),
        ];
        lowered(word).choice("kind of match", &kinds)
    }
}

#[derive(Debug)]
pub enum Pattern {
    Exact(String),
    Prefix(String),
    Suffix(String),
    Substring(String),
    /// A name and every name under it.
    Subtree(String),
    Regex(Regex),
}

/// Normalises a rule's word into the text that is compared.
pub type Normalise = fn(&str) -> String;

/// CoreDNS adds the final dot even to a prefix or a substring.
pub fn absolute(text: &str) -> String {
    let dot = if text.ends_with('.') { "" } else { "." };
    text.to_ascii_lowercase() + dot
}

impl Pattern {
    pub fn parse(kind: MatchKind, word: &Token, normalise: Normalise) -> Result<Self, Diagnostic> {
        let text = normalise(word.as_str());
        Ok(match kind {
            MatchKind::Exact => Self::Exact(text),
            MatchKind::Prefix => Self::Prefix(text),
            MatchKind::Suffix => Self::Suffix(text),
            MatchKind::Substring => Self::Substring(text),
            MatchKind::Regex => Self::Regex(word.parse("a regular expression")?),
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(text) => name == text,
            Self::Prefix(text) => name.starts_with(text),
            Self::Suffix(text) => name.ends_with(text),
            Self::Substring(text) => name.contains(text),
            Self::Subtree(text) => name
                .strip_suffix(text)
                .is_some_and(|before| before.is_empty() || before.ends_with('.')),
            Self::Regex(regex) => regex.is_match(name),
        }
    }
}

#[derive(Debug)]
pub struct Substitution {
    pub from: Pattern,
    pub to: String,
}

impl Substitution {
    pub fn parse(
        kind: MatchKind,
        from: &Token,
        to: &Token,
        normalise: Normalise,
    ) -> Result<Self, Diagnostic> {
        let from = Pattern::parse(kind, from, normalise)?;
        if let Pattern::Regex(regex) = &from
            && let Some(group) = pieces(to.as_str()).filter_map(|(_, group)| group).max()
            && group >= regex.group_count()
        {
            return Err(to.error(format!("`{regex}` has no group {group}")));
        }
        Ok(Self { from, to: normalise(to.as_str()) })
    }

    /// The new name, if `name` matches.
    pub fn apply(&self, name: &str) -> Option<String> {
        if !self.from.matches(name) {
            return None;
        }
        let to = self.to.as_str();
        Some(match &self.from {
            Pattern::Exact(_) => to.to_owned(),
            Pattern::Prefix(text) => [to, name.strip_prefix(text)?].concat(),
            Pattern::Suffix(text) | Pattern::Subtree(text) => {
                [name.strip_suffix(text)?, to].concat()
            }
            Pattern::Substring(text) => name.replace(text, to),
            Pattern::Regex(regex) => {
                let groups = regex.groups(name)?;
                let text = |group: usize| groups.get(group).copied();
                pieces(to)
                    .flat_map(|(fixed, group)| [fixed, group.and_then(text).unwrap_or("")])
                    .collect()
            }
        })
    }
}

/// Splits a replacement into pieces of fixed text, each with the number of any `{N}` that follows.
fn pieces(replacement: &str) -> impl Iterator<Item = (&str, Option<usize>)> {
    replacement.split_inclusive('}').map(|piece| {
        let reference = piece.strip_suffix('}').and_then(|open| open.rsplit_once('{'));
        reference
            .and_then(|(fixed, number)| Some((fixed, Some(number.parse().ok()?))))
            .unwrap_or((piece, None))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(from: Pattern, to: &str, name: &str) -> Option<String> {
        Substitution { from, to: to.into() }.apply(name)
    }

    #[test]
    fn groups_are_filled_in_once() {
        let regex = || Pattern::Regex(r"^(.*)\.(x)?old\.$".parse().unwrap());
        assert_eq!(apply(regex(), "{1}{2}.{a}.", "a.old.").unwrap(), "a.{a}.");
        assert_eq!(apply(regex(), "{1}-{2}.", "{2}.xold.").unwrap(), "{2}-x.");
        assert_eq!(apply(regex(), "{1}.", "a.new."), None);
    }

    #[test]
    fn only_a_subtree_respects_label_boundaries() {
        assert_eq!(apply(Pattern::Suffix("b.".into()), "c.", "ab.").unwrap(), "ac.");
        assert_eq!(apply(Pattern::Subtree("b.".into()), "c.", "a.b.").unwrap(), "a.c.");
        assert_eq!(apply(Pattern::Subtree("b.".into()), "c.", "ab."), None);
    }
}
