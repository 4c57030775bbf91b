//! From text to tokens.

use std::borrow::Cow;
use std::sync::Arc;

use super::limits::MAX_TEXT;
use super::{Location, Source, Token};

const VARIABLE_MARKS: [(&str, &str); 2] = [("{%", "%}"), ("{$", "}")];

pub(super) struct Lexeme {
    pub token: Token,
    pub starts_line: bool,
    /// The token's quote was never closed, so the token holds the rest of the file.
    pub unclosed: bool,
}

pub(super) fn lexemes(source: Source) -> impl Iterator<Item = Lexeme> {
    let (source, mut offset, mut line) = (Arc::new(source), 0, 1);
    std::iter::from_fn(move || {
        let mut starts_line = offset == 0;
        let rest = loop {
            let rest = &source.text[offset..];
            offset += match rest.chars().next()? {
                '\n' => {
                    line += 1;
                    starts_line = true;
                    1
                }
                '#' => rest.find('\n').unwrap_or(rest.len()),
                space if space.is_whitespace() => space.len_utf8(),
                _ => break rest,
            };
        };
        let scan = if rest.starts_with('"') { scan_quoted(rest) } else { scan_bare(rest) };
        let span = offset..offset + scan.length;
        let at = Location { source: source.clone(), line, span };
        line += scan.text.matches('\n').count() as u32;
        offset += scan.length;
        let text =
            VARIABLE_MARKS.iter().fold(scan.text, |text, (open, close)| expand(text, open, close));
        Some(Lexeme { token: Token { text, at }, starts_line, unclosed: scan.unclosed })
    })
}

/// A token's source text, with its quotes and variables, which lexes to the same token again.
pub(super) fn source_text(token: &Token) -> Cow<'_, str> {
    let written = token.at.source.text.get(token.at.span.clone()).unwrap_or(&token.text);
    if written.starts_with('"') && scan_quoted(written).unclosed {
        return format!("\"{}\"", scan_quoted(written).text.replace('"', "\\\"")).into();
    }
    written.into()
}

/// The first variable that a token names, and the environment lacks.
pub(super) fn unset_variable(token: &Token) -> Option<&str> {
    let written = token.at.source.text.get(token.at.span.clone()).filter(|it| *it != token.text)?;
    VARIABLE_MARKS.iter().find_map(|(open, close)| {
        let mut names = written.split(open).skip(1).filter_map(|it| Some(it.split_once(close)?.0));
        names.find(|name| !name.is_empty() && std::env::var_os(name).is_none())
    })
}

struct Scan {
    text: String,
    /// The number of input bytes consumed.
    length: usize,
    unclosed: bool,
}

fn scan_bare(input: &str) -> Scan {
    let ends_word = |c: char| c == '#' || (c.is_whitespace() && c != '\r');
    let word = input[..input.find(ends_word).unwrap_or(input.len())].trim_end_matches('\r');
    Scan { text: word.replace('\r', ""), length: word.len(), unclosed: false }
}

fn scan_quoted(input: &str) -> Scan {
    let mut text = String::new();
    let mut chars = input.char_indices().skip(1);
    while let Some((offset, c)) = chars.next() {
        match c {
            '"' => return Scan { text, length: offset + 1, unclosed: false },
            '\\' => match chars.next() {
                Some((_, '"')) => text.push('"'),
                Some((_, other)) => text.extend(['\\', other]),
                None => {}
            },
            _ => text.push(c),
        }
    }
    Scan { text, length: input.len(), unclosed: true }
}

/// Replaces each `open NAME close` with that environment variable, or with nothing if it is unset.
fn expand(text: String, open: &str, close: &str) -> String {
    if !text.contains(open) {
        return text;
    }
    let mut expanded = String::new();
    let mut rest = text.as_str();
    // Past the limit the word is refused anyway.
    while expanded.len() <= MAX_TEXT
        && let Some((before, after)) = rest.split_once(open)
        && let Some((name, after)) = after.split_once(close)
        && !name.is_empty()
    {
        expanded.push_str(before);
        expanded.push_str(&std::env::var_os(name).unwrap_or_default().to_string_lossy());
        rest = after;
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lex(text: &str) -> impl Iterator<Item = Lexeme> {
        lexemes(Source { name: "Corefile".into(), text: text.into() })
    }

    fn words(text: &str) -> Vec<String> {
        lex(text).map(|lexeme| lexeme.token.text).collect()
    }

    #[test]
    fn any_white_space_but_a_carriage_return_splits_words() {
        assert_eq!(words("a\tb\u{a0}c\r\nd\re ;f"), ["a", "b", "c", "de", ";f"]);
    }

    #[test]
    fn a_comment_may_start_inside_a_word_but_not_inside_quotes() {
        assert_eq!(words("a#b c\n\"d # e\" # f"), ["a", "d # e"]);
    }

    #[test]
    fn only_a_quote_can_be_escaped() {
        assert_eq!(
            words(r#""a\"b" "\\" "\n"x y"z" """#),
            ["a\"b", r"\\", r"\n", "x", "y\"z\"", ""]
        );
    }

    #[test]
    fn a_quoted_line_break_counts_but_does_not_end_the_line() {
        let positions: Vec<_> =
            lex("a \"b\nc\" d\ne").map(|word| (word.token.at.line, word.starts_line)).collect();
        assert_eq!(positions, [(1, true), (1, false), (2, false), (3, true)]);
    }

    #[test]
    fn variables_expand_after_splitting() {
        // Cargo sets these for the tests that it runs.
        let name = std::env::var("CARGO_PKG_NAME").unwrap();
        let description = std::env::var("CARGO_PKG_DESCRIPTION").unwrap();
        assert_eq!(
            words("<{$CARGO_PKG_NAME}{%CARGO_PKG_NAME%}> {$CARGO_PKG_DESCRIPTION} {$NOT=SET}"),
            [&format!("<{name}{name}>"), &description, ""]
        );
        assert_eq!(words("{$} {$open {1}"), ["{$}", "{$open", "{1}"]);
    }
}
