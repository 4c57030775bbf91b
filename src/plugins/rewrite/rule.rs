//! The rules of `rewrite`, and their syntax.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::edns::OptionRule;
use super::pattern::{MatchKind, Normalise, Pattern, Substitution, absolute};
use super::reply::{NameField, Rename};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::wire::{Class, Rcode, RecordType};
use crate::plugins::common::lowered;

const FIELDS: [&str; 7] = ["name", "type", "class", "ttl", "rcode", "cname", "edns0"];
/// The largest valid TTL (RFC 2181 section 8).
const MAX_TTL: u32 = i32::MAX as u32;

pub struct RewriteRule {
    pub action: Action,
    /// Whether later rules are tried after this one has matched.
    pub continues: bool,
}

pub enum Action {
    Name(NameRule),
    Type { from: RecordType, to: RecordType },
    Class { from: Class, to: Class },
    Ttl { names: Pattern, bounds: RangeInclusive<u32> },
    Rcode { names: Pattern, from: Rcode, to: Rcode },
    Cname(Arc<Substitution>),
    Option(OptionRule),
}

pub struct NameRule {
    pub question: Substitution,
    /// Whether the new name, and names under it, are changed back to the old name in the reply.
    pub maps_back: bool,
    pub renames: Vec<Rename>,
}

impl RewriteRule {
    pub fn parse(directive: &Directive) -> Result<Self, Diagnostic> {
        let mut words = directive.args.clone();
        for line in &directive.options {
            line.no_options()?;
            words.extend(std::iter::once(&line.name).chain(&line.args).cloned());
        }
        let mode = words.first().map(lowered);
        let (continues, words) = match mode.as_ref().map(Token::as_str) {
            Some("continue") => (true, &words[1..]),
            Some("stop") => (false, &words[1..]),
            _ => (false, &words[..]),
        };
        let (field, words) =
            words.split_first().ok_or_else(|| directive.usage("[continue|stop] FIELD ..."))?;
        Ok(Self { action: Action::parse(&lowered(field), words)?, continues })
    }
}

/// The error for a rule with too many or too few words.
pub fn usage(field: &Token, words: &str) -> Diagnostic {
    let error = field.error(format!("wrong number of arguments for a `{}` rule", field.text));
    error.help(format!("usage: rewrite [continue|stop] {} {words}", field.text))
}

/// Splits off the optional kind of match that precedes `N` words.
fn split_kind<'a, const N: usize>(
    field: &Token,
    words: &'a [Token],
    shape: &str,
) -> Result<(MatchKind, &'a [Token; N]), Diagnostic> {
    match words.split_last_chunk() {
        Some(([], rest)) => Ok((MatchKind::Exact, rest)),
        Some(([kind], rest)) => Ok((MatchKind::parse(kind)?, rest)),
        _ => Err(usage(field, &format!("[exact|prefix|suffix|substring|regex] {shape}"))),
    }
}

impl Action {
    fn parse(field: &Token, words: &[Token]) -> Result<Self, Diagnostic> {
        Ok(match (field.as_str(), words) {
            ("name", _) => Self::Name(NameRule::parse(field, words)?),
            ("type", [from, to]) => {
                Self::Type { from: from.parse("a record type")?, to: to.parse("a record type")? }
            }
            ("class", [from, to]) => {
                Self::Class { from: from.parse("a class")?, to: to.parse("a class")? }
            }
            ("type" | "class", _) => return Err(usage(field, "FROM TO")),
            ("ttl", _) => {
                let (kind, [name, bounds]) = split_kind(field, words, "NAME SECONDS|MIN-MAX")?;
                let names = Pattern::parse(kind, name, absolute)?;
                Self::Ttl { names, bounds: parse_bounds(bounds)? }
            }
            ("rcode", _) => {
                let (kind, [name, from, to]) = split_kind(field, words, "NAME FROM TO")?;
                let names = Pattern::parse(kind, name, absolute)?;
                Self::Rcode { names, from: parse_rcode(from)?, to: parse_rcode(to)? }
            }
            ("cname", _) => {
                let (kind, [from, to]) = split_kind(field, words, "FROM TO")?;
                let normalise: Normalise =
                    if kind == MatchKind::Exact { absolute } else { str::to_ascii_lowercase };
                let mut from = from.clone();
                if kind == MatchKind::Regex {
                    from.text.insert_str(0, "(?i)");
                }
                Self::Cname(Arc::new(Substitution::parse(kind, &from, to, normalise)?))
            }
            ("edns0", _) => Self::Option(OptionRule::parse(field, words)?),
            ("answer", _) => return Err(field.error("`answer` must follow a `name` rule")),
            _ => return Err(field.unknown("field", &FIELDS)),
        })
    }
}

impl NameRule {
    fn parse(field: &Token, words: &[Token]) -> Result<Self, Diagnostic> {
        // FROM and TO may themselves be the word `answer`.
        let length = match words {
            [kind, _, _, ..] if MatchKind::parse(kind).is_ok() => 3,
            _ => {
                words.iter().take(2).count()
                    + words.iter().skip(2).take_while(|word| word.as_str() != "answer").count()
            }
        };
        let (words, answers) = words.split_at(length);
        let (kind, [from, to]) = split_kind(field, words, "FROM TO [answer ...]")?;
        let question = Substitution::parse(kind, from, to, absolute)?;
        let (auto, mut renames) = parse_answers(answers)?;
        if auto && kind == MatchKind::Suffix {
            let back = Arc::new(Substitution::parse(kind, to, from, absolute)?);
            renames.insert(0, Rename { target: NameField::Both, names: back });
        }
        let maps_back = kind == MatchKind::Exact || (auto && kind != MatchKind::Suffix);
        Ok(Self { question, maps_back, renames })
    }
}

/// Parses the `answer` clauses. Returns whether one is `auto`, and the renames of the others.
fn parse_answers(mut words: &[Token]) -> Result<(bool, Vec<Rename>), Diagnostic> {
    let (mut auto, mut renames) = (None, Vec::new());
    if let Some(first) = words.first() {
        first.choice("word", &[("answer", ())])?;
    }
    while let [word, rest @ ..] = words {
        let clauses =
            [("auto", None), ("name", Some(NameField::Owner)), ("value", Some(NameField::Value))];
        // `answer` need not be repeated.
        let (clause, rest) = match rest {
            [clause, rest @ ..] if word.as_str() == "answer" => (clause, rest),
            _ => (word, rest),
        };
        words = match (clause.choice("kind of answer rule", &clauses)?, rest) {
            (None, _) => {
                auto = Some(clause);
                rest
            }
            (Some(target), [from, to, rest @ ..]) => {
                let names = Arc::new(Substitution::parse(MatchKind::Regex, from, to, absolute)?);
                renames.push(Rename { target, names });
                rest
            }
            _ => return Err(clause.error(format!("`answer {}` takes REGEX and TO", clause.text))),
        };
    }
    match auto {
        Some(auto) if renames.iter().any(|rename| rename.target == NameField::Owner) => {
            Err(auto.error("`answer auto` and `answer name` exclude each other"))
        }
        _ => Ok((auto.is_some(), renames)),
    }
}

fn parse_bounds(word: &Token) -> Result<RangeInclusive<u32>, Diagnostic> {
    let text = word.as_str();
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    let bound =
        |text: &str, default| if text.is_empty() { Some(default) } else { text.parse().ok() };
    match (bound(min, 0), bound(max, MAX_TTL)) {
        (Some(min), Some(max)) if min <= max && !matches!(text, "" | "-") => Ok(min..=max),
        _ => {
            Err(word.error(format!("`{text}` is not a TTL")).help("write 30, 30-300, 30- or -300"))
        }
    }
}

fn parse_rcode(word: &Token) -> Result<Rcode, Diagnostic> {
    match word.as_str().parse::<u16>() {
        Ok(_) => word.integer(0..=Rcode::BADCOOKIE.0).map(Rcode),
        Err(_) => word.parse("a reply code"),
    }
}
