//! Splitting zone-file text into entries and words.

use std::iter::Peekable;
use std::str::Chars;

use crate::dns::wire::read_escape;

/// A word with its backslash escapes still in it, and without the quotes around it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    pub text: String,
    pub quoted: bool,
}

/// One line, or several that parentheses join.
#[derive(Debug, PartialEq, Eq)]
pub struct ZoneEntry {
    /// An indented entry has no owner name of its own.
    pub indented: bool,
    /// Never empty.
    pub words: Vec<Word>,
}

pub struct Lexer<'a> {
    chars: Peekable<Chars<'a>>,
    next_line: usize,
    entry_line: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { chars: text.chars().peekable(), next_line: 1, entry_line: 1 }
    }

    /// The line on which the latest entry began, for error messages.
    pub fn entry_line(&self) -> usize {
        self.entry_line
    }

    pub fn next_entry(&mut self) -> Result<Option<ZoneEntry>, &'static str> {
        while let Some(first) = self.chars.peek() {
            let indented = matches!(first, ' ' | '\t');
            self.entry_line = self.next_line;
            let words = self.words()?;
            if !words.is_empty() {
                return Ok(Some(ZoneEntry { indented, words }));
            }
        }
        Ok(None)
    }

    fn words(&mut self) -> Result<Vec<Word>, &'static str> {
        let mut words = Vec::new();
        let mut depth = 0_usize;
        while let Some(&next) = self.chars.peek() {
            if !ends_word(next) {
                words.push(self.word()?);
                continue;
            }
            self.chars.next();
            match next {
                '(' => depth += 1,
                ')' => depth = depth.checked_sub(1).ok_or("a `)` closes nothing")?,
                ';' => while self.chars.next_if(|&c| c != '\n').is_some() {},
                '\n' => {
                    self.next_line += 1;
                    if depth == 0 {
                        break;
                    }
                }
                _ => {}
            }
        }
        if depth == 0 { Ok(words) } else { Err("a `(` is never closed") }
    }

    fn word(&mut self) -> Result<Word, &'static str> {
        let quoted = self.chars.next_if_eq(&'"').is_some();
        let mut in_quotes = quoted;
        let mut text = String::new();
        while let Some(c) = self.chars.next_if(|&c| in_quotes || !ends_word(c)) {
            match c {
                '"' if quoted => return Ok(Word { text, quoted }),
                // As in `alpn="h2,h3"`.
                '"' => in_quotes = !in_quotes,
                '\n' => self.next_line += 1,
                _ => {}
            }
            text.push(c);
            if c == '\\' {
                text.extend(self.chars.next_if(|&c| c != '\n'));
            }
        }
        if in_quotes { Err("a quote is never closed") } else { Ok(Word { text, quoted }) }
    }
}

fn ends_word(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r' | '\n' | '(' | ')' | ';')
}

/// The bytes that `text` stands for, or `None` if an escape is broken or cut short.
pub fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut plain = Vec::with_capacity(text.len());
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        plain.push(if byte == b'\\' { read_escape(&mut bytes)? } else { byte });
    }
    Some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(text: &str) -> Result<Vec<(usize, String)>, (usize, &'static str)> {
        let mut lexer = Lexer::new(text);
        let mut all = Vec::new();
        while let Some(entry) = lexer.next_entry().map_err(|error| (lexer.entry_line(), error))? {
            let words: Vec<_> = entry.words.into_iter().map(|word| word.text).collect();
            all.push((lexer.entry_line(), words.join("|")));
        }
        Ok(all)
    }

    #[test]
    fn parentheses_join_lines_and_quotes_hold_anything() {
        let text = "; note\r\na TXT ( \"x; (y)\" ; why\n  \"\\\"\"\"\" )\n\nb SVCB k=\"1 2\"";
        let expected = [(2, r#"a|TXT|x; (y)|\"|"#.into()), (5, r#"b|SVCB|k="1 2""#.into())];
        assert_eq!(entries(text).unwrap(), expected);
    }

    #[test]
    fn faults_are_blamed_on_the_start_of_their_entry() {
        assert_eq!(entries("a\nb (\nc"), Err((2, "a `(` is never closed")));
        assert_eq!(entries("a )"), Err((1, "a `)` closes nothing")));
        assert_eq!(entries("\na \"b\nc"), Err((2, "a quote is never closed")));
    }

    #[test]
    fn escapes_are_decimal_and_whole() {
        assert_eq!(unescape(r"a\010\\\.").unwrap(), b"a\n\\.");
        for broken in [r"a\", r"\01", r"\256", r"\1é"] {
            assert_eq!(unescape(broken), None, "{broken}");
        }
    }
}
