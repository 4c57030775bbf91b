//! An error or warning about a file, with the location that caused it.

use std::fmt;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};

use super::Location;
use crate::support::log::OneLine;

/// A longer message, such as one that quotes a huge word, has its middle cut out.
const MAX_MESSAGE: usize = 1000;
/// The most bytes shown for each part of a line: before, within and after the underline.
const MAX_EXCERPT: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// An error or a warning. It displays as one line, for the log.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    /// `None` if the problem has no line, as when the file cannot be read.
    pub at: Option<Location>,
    pub message: String,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(at: &Location, message: impl Into<String>) -> Self {
        Self { at: Some(at.clone()), ..Self::unplaced(message) }
    }

    pub fn unplaced(message: impl Into<String>) -> Self {
        Self { at: None, message: shorten(message.into(), MAX_MESSAGE), help: None }
    }

    /// Renders the message, the underlined source line and the help for a terminal. The result has
    /// colour codes, so print it through `anstream`.
    pub fn render(&self, severity: Severity) -> String {
        let level = match severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let report = Group::with_title(level.primary_title(OneLine(&self.message).to_string()))
            .elements(self.at.as_ref().map(excerpt))
            .elements(self.help.iter().map(|help| Level::HELP.message(OneLine(help).to_string())));
        Renderer::styled().render(&[report])
    }

    /// Adds advice on how to fix the problem.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(shorten(help.into(), MAX_MESSAGE)), ..self }
    }

    /// Suggests the known word nearest to a mistyped one, or else lists them all.
    pub fn suggest(self, typed: &str, known: &[&str]) -> Self {
        let typed = shorten(typed.to_lowercase(), MAX_EXCERPT);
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
            write!(f, "{}: ", OneLine(at))?;
        }
        write!(f, "{}", OneLine(&self.message))?;
        self.help.iter().try_for_each(|help| write!(f, " ({})", OneLine(help)))
    }
}

impl std::error::Error for Diagnostic {}

/// The source line at `at`, underlined and with control characters escaped.
fn excerpt(at: &Location) -> Snippet<'static, Annotation<'static>> {
    let (before, rest) = at.source.text.split_at_checked(at.span.start).unwrap_or_default();
    let before = before.rsplit('\n').next().unwrap_or_default();
    let rest = rest.lines().next().unwrap_or_default().trim_end_matches('\r');
    let (underlined, after) = rest.split_at(rest.floor_char_boundary(at.span.len()));
    let [before, underlined, after] = [before, underlined, after]
        .map(|part| OneLine(shorten(part.replace('\t', " "), MAX_EXCERPT)).to_string());
    Snippet::source(format!("{before}{underlined}{after}"))
        .path(OneLine(&at.source.name).to_string())
        .line_start(at.line as usize)
        .annotation(AnnotationKind::Primary.span(before.len()..before.len() + underlined.len()))
}

fn shorten(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        let kept = limit / 2;
        let middle = text.floor_char_boundary(kept)..text.ceil_char_boundary(text.len() - kept);
        text.replace_range(middle, "...");
    }
    text
}
