//! Reading the arguments of a directive, with errors that point at them.

use std::fmt::Display;
use std::ops::{RangeBounds, RangeInclusive};
use std::str::FromStr;
use std::time::Duration;

use super::lexer::unset_variable;
use super::{Diagnostic, Directive, Token};
use crate::dns::wire::to_ascii;
use crate::support::text::OddCharacter;

impl Token {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// It also names a cause that the word does not show: an odd character, or an unset variable.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        self.explained(message.into())
    }

    fn explained(&self, message: String) -> Diagnostic {
        let message = OddCharacter::explain(&self.text, message);
        match unset_variable(self) {
            Some(name) => Diagnostic::new(&self.at, format!("${name} is not set: {message}")),
            None => Diagnostic::new(&self.at, message),
        }
    }

    /// A warning for a word that loads, but may not be what it seems.
    pub(super) fn hidden_fault(&self) -> Option<Diagnostic> {
        if let Some(name) = unset_variable(self) {
            let message = format!("${name} is not set, and so stands for nothing");
            return Some(Diagnostic::new(&self.at, message));
        }
        let is_quoted = self.at.source.text[self.at.span.clone()].starts_with('"');
        let mut all = OddCharacter::all_in(&self.text).filter(|odd| !odd.is_joiner());
        let odd = all.find(|odd| odd.is_invisible() || !is_quoted)?;
        let help = "type the word again, with no quotes but the plain `\"`";
        Some(Diagnostic::new(&self.at, format!("`{}` holds {odd}", self.text)).help(help))
    }

    /// A name, or part of one, as the text that a query would have.
    pub fn ascii_name(&self) -> Result<String, Diagnostic> {
        let refuse = |error| self.error(format!("`{}` is not a name: {error}", self.text));
        to_ascii(&self.text).map(String::from).map_err(refuse)
    }

    /// The error for a word that is none of `known`. `what` is a noun such as "policy".
    pub fn unknown(&self, what: &str, known: &[&str]) -> Diagnostic {
        self.error(format!("unknown {what} `{}`", self.text)).suggest(&self.text, known)
    }

    /// The value that `choices` pairs with this token's text.
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T, Diagnostic> {
        let found = choices.iter().find(|(word, _)| *word == self.text).map(|(_, value)| *value);
        found.ok_or_else(|| {
            self.unknown(what, &choices.iter().map(|(word, _)| *word).collect::<Vec<_>>())
        })
    }

    /// Parses the token. `what` names the type with its article, as in "an IP address".
    pub fn parse<T: FromStr<Err: Display>>(&self, what: &str) -> Result<T, Diagnostic> {
        self.text
            .parse()
            .map_err(|error| self.error(format!("`{}` is not {what}: {error}", self.text)))
    }

    pub fn integer<T: FromStr + PartialOrd + Display>(
        &self,
        range: RangeInclusive<T>,
    ) -> Result<T, Diagnostic> {
        self.text.parse().ok().filter(|value| range.contains(value)).ok_or_else(|| {
            self.error(format!(
                "`{}` is not a whole number from {} to {}",
                self.text,
                range.start(),
                range.end()
            ))
        })
    }

    /// A duration in Go's syntax, such as `500ms` or `1h30m`.
    pub fn duration(&self) -> Result<Duration, Diagnostic> {
        parse_duration(&self.text).ok_or_else(|| {
            self.error(format!("`{}` is not a duration", self.text))
                .help("write a number that is not negative and a unit, as in 500ms, 5s or 1h30m")
        })
    }
}

impl Directive {
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        self.name.error(message)
    }

    /// The error for a wrong number of arguments. `usage` is what follows the directive's name.
    pub fn usage(&self, usage: &str) -> Diagnostic {
        let name = &self.name.text;
        let help = format!("usage: {name} {usage}").trim_end().to_owned();
        self.error(format!("wrong number of arguments for `{name}`")).help(help)
    }

    pub fn exactly<const N: usize>(&self, usage: &str) -> Result<&[Token; N], Diagnostic> {
        self.args.as_slice().try_into().map_err(|_| self.usage(usage))
    }

    pub fn arguments(
        &self,
        count: impl RangeBounds<usize>,
        usage: &str,
    ) -> Result<&[Token], Diagnostic> {
        if count.contains(&self.args.len()) { Ok(&self.args) } else { Err(self.usage(usage)) }
    }

    /// Its options, where some may share a line. CoreDNS reads a fixed number of arguments for
    /// those in `counts`, and takes the word after them for the next option.
    pub fn split_options(&self, counts: &[(&str, usize)]) -> Vec<Directive> {
        let mut options = Vec::new();
        for line in &self.options {
            let (mut name, mut args) = (&line.name, line.args.as_slice());
            while let Some(&(_, count)) = counts.iter().find(|(word, _)| *word == name.text)
                && let Some((own, [next, rest @ ..])) = args.split_at_checked(count)
            {
                options.push(Self { name: name.clone(), args: own.to_vec(), options: Vec::new() });
                (name, args) = (next, rest);
            }
            options.push(Self {
                name: name.clone(),
                args: args.to_vec(),
                options: line.options.clone(),
            });
        }
        options
    }

    /// Refuses a block of options, for a directive that takes none.
    pub fn no_options(&self) -> Result<(), Diagnostic> {
        match self.options.first() {
            Some(option) => Err(option.error(format!("`{}` takes no options", self.name.text))),
            None => Ok(()),
        }
    }
}

/// Go's own limit: durations are 64-bit nanoseconds.
const MAX_DURATION: Duration = Duration::from_nanos(i64::MAX as u64);

/// In Go's syntax.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanoseconds = 0.0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, after) = after.split_at(after.find(in_number).unwrap_or(after.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanoseconds += number.parse::<f64>().ok()? * scale;
        if after.is_empty() {
            return Some(Duration::from_nanos(nanoseconds.round() as u64))
                .filter(|total| *total <= MAX_DURATION);
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        assert_eq!(parse_duration("1h30m"), Some(Duration::from_secs(5400)));
        assert_eq!(parse_duration("1.5s"), Some(Duration::from_millis(1500)));
        assert_eq!(parse_duration("0"), Some(Duration::ZERO));
        for bad in ["", "5", "s", "-1s", "1d", "1s2", "9999999999h"] {
            assert_eq!(parse_duration(bad), None, "{bad}");
        }
    }
}
