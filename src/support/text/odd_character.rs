//! Characters that cannot be seen, or that an editor put in place of the one that was typed.

use std::fmt;

/// It displays as its kind and its code point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OddCharacter(char, Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    SmartQuote,
    Dash,
    /// Some scripts need these within words.
    Joiner,
    Invisible(&'static str),
    Undecodable,
}

impl OddCharacter {
    pub fn new(c: char) -> Option<Self> {
        let kind = match c {
            ' '..='~' | '\t' | '\n' | '\r' => return None,
            '\u{2018}'..='\u{201f}' | '«' | '»' | '‹' | '›' => Kind::SmartQuote,
            '\u{2010}'..='\u{2015}' | '\u{2212}' => Kind::Dash,
            '\u{200c}' | '\u{200d}' => Kind::Joiner,
            '\0' => Kind::Invisible("a NUL, as in UTF-16 without a byte order mark"),
            '\u{a0}' | '\u{2007}' | '\u{202f}' => Kind::Invisible("a non-breaking space"),
            '\u{ad}' => Kind::Invisible("a soft hyphen"),
            '\u{200b}' => Kind::Invisible("a zero-width space"),
            '\u{feff}' => Kind::Invisible("a byte order mark"),
            '\u{61c}'
            | '\u{200e}'
            | '\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => Kind::Invisible("a mark of text direction"),
            '\u{34f}'
            | '\u{115f}'
            | '\u{1160}'
            | '\u{180b}'..='\u{180f}'
            | '\u{2060}'..='\u{206f}'
            | '\u{3164}'
            | '\u{fe00}'..='\u{fe0f}'
            | '\u{ffa0}'
            | '\u{e0000}'..='\u{e0fff}' => Kind::Invisible("an invisible character"),
            char::REPLACEMENT_CHARACTER => Kind::Undecodable,
            _ if c.is_control() => Kind::Invisible("a control character"),
            _ if c.is_whitespace() => Kind::Invisible("an unusual space"),
            _ => return None,
        };
        Some(Self(c, kind))
    }

    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        text.chars().filter_map(Self::new)
    }

    pub fn is_invisible(self) -> bool {
        matches!(self.1, Kind::Invisible(_) | Kind::Joiner)
    }

    pub fn is_smart_quote(self) -> bool {
        self.1 == Kind::SmartQuote
    }

    pub fn is_joiner(self) -> bool {
        self.1 == Kind::Joiner
    }

    /// Adds to a message about `word` the odd character that is its likely cause, if there is one.
    pub fn explain(word: &str, message: String) -> String {
        match Self::all_in(word).next() {
            Some(odd) if !message.contains(&odd.to_string()) => {
                format!("{message}; it holds {odd}")
            }
            _ => message,
        }
    }
}

impl fmt::Display for OddCharacter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(c, kind) = *self;
        match kind {
            Kind::SmartQuote => write!(f, "the smart quote {c}")?,
            Kind::Dash => write!(f, "the dash {c}, which is not a hyphen")?,
            Kind::Joiner => f.write_str("a zero-width joiner or non-joiner")?,
            Kind::Invisible(name) => f.write_str(name)?,
            Kind::Undecodable => return f.write_str("a byte that is not UTF-8"),
        }
        write!(f, " (U+{:04X})", u32::from(c))
    }
}
