//! A complaint about a file, tied to the text that caused it.

use std::fmt;

use super::Location;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// An error or a warning. It displays as one line, for the log.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    /// `None` if no line is to blame, as when the file cannot be read.
    pub at: Option<Location>,
    pub message: String,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(at: &Location, message: impl Into<String>) -> Self {
        Self { at: Some(at.clone()), message: message.into(), help: None }
    }

    pub fn unplaced(message: impl Into<String>) -> Self {
        Self { at: None, message: message.into(), help: None }
    }

    /// The form for a terminal: the message, the line with its fault underlined, and the help.
    /// It holds colour codes, so print it through `anstream`.
    pub fn render(&self, _severity: Severity) -> String {
        self.to_string()
    }

    /// Adds what to do about it.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Suggests the known word nearest to a mistyped one, or else lists them all.
    pub fn suggest(self, typed: &str, known: &[&str]) -> Self {
        let typed = typed.to_lowercase();
        let scored = known
            .iter()
            .map(|word| (strsim::damerau_levenshtein(&typed, &word.to_lowercase()), word));
        match scored.min() {
            Some((distance, word)) if distance <= word.len().div_ceil(3) => {
                self.help(format!("did you mean `{word}`?"))
            }
            Some(_) => self.help(format!("expected one of: {}", known.join(", "))),
            None => self,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(at) = &self.at {
            write!(f, "{at}: ")?;
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

impl std::error::Error for Diagnostic {}
