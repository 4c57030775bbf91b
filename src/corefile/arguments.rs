//! Reading the arguments of a directive, with errors that point at them.

use std::fmt::Display;
use std::ops::{RangeBounds, RangeInclusive};
use std::str::FromStr;
use std::time::Duration;

use super::{Diagnostic, Directive, Token};

impl Token {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(&self.at, message)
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
