//! From words to blocks.

use std::path::Path;

use super::limits::{MAX_NESTING, MAX_SIZE};
use super::stream::{Word, WordStream, decode};
use super::{Block, Corefile, Diagnostic, Directive, Key, MountedFile, Token, Volume};
use crate::support::watch;

impl Corefile {
    /// `default_port` applies to `dns://` keys without a port.
    pub fn read(path: &Path, default_port: u16) -> Result<Self, Diagnostic> {
        let text = watch::read(path, MAX_SIZE).map_err(|error| {
            Diagnostic::unplaced(format!("cannot read {}: {error}", path.display()))
        })?;
        Self::parse(path, &text, default_port)
    }

    /// Parses `text` as if it had been read from `path`.
    pub fn parse(path: &Path, text: &[u8], default_port: u16) -> Result<Self, Diagnostic> {
        let words = WordStream::new(path, decode(path, text), None)?;
        Parser { words, default_port }.blocks()
    }

    /// Parses a file whose imports come from `volume`.
    pub fn parse_mounted(
        file: &MountedFile,
        volume: &Volume,
        default_port: u16,
    ) -> Result<Self, Diagnostic> {
        let words = WordStream::new(&file.path, file.source.clone(), Some(volume))?;
        Parser { words, default_port }.blocks()
    }

    /// Parses a file of directives, as if a block for `.` imported it.
    pub fn parse_fragment(path: &Path, text: &[u8], default_port: u16) -> Result<Self, Diagnostic> {
        let mut whole = Self::parse(path, b".", default_port)?;
        let words = WordStream::new(path, decode(path, text), None)?;
        let mut parser = Parser { words, default_port };
        while let Some(word) = parser.words.next_statement()? {
            if word.is("}") {
                return Err(word.token.error(CLOSES_NOTHING));
            }
            whole.blocks[0].directives.push(parser.directive(word.token, 0)?.0);
        }
        Ok(parser.finish(whole.blocks))
    }
}

const CLOSES_NOTHING: &str = "this `}` closes nothing";

struct Parser<'a> {
    words: WordStream<'a>,
    default_port: u16,
}

/// What ended a directive or an option.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Line,
    OwnBrace,
    /// The `}` of the directive around it, as in `{ policy sequential }`.
    OuterBrace,
}

impl Parser<'_> {
    fn blocks(mut self) -> Result<Corefile, Diagnostic> {
        let mut blocks = Vec::new();
        while let Some(first) = self.words.next_statement()? {
            blocks.extend(self.block(first)?);
        }
        Ok(self.finish(blocks))
    }

    fn finish(self, blocks: Vec<Block>) -> Corefile {
        let WordStream { mut warnings, unclosed_quote, .. } = self.words;
        warnings.extend(unclosed_quote);
        Corefile { blocks, warnings }
    }

    /// Reads a server block, or else a snippet, which gives `None`.
    fn block(&mut self, first: Word) -> Result<Option<Block>, Diagnostic> {
        let start = first.token.clone();
        let (names, open) = self.header(first)?;
        if let [token] = names.as_slice()
            && let Some(name) = token.text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'))
        {
            let open = open.ok_or_else(|| token.error("a snippet needs `{` and `}`"))?;
            let body = self.snippet(&open)?;
            return self.words.define(token, name, body).map(|()| None);
        }
        let mut keys = Vec::new();
        for token in &names {
            let expanded = Key::parse(token, self.default_port)?;
            self.words.budget.keys(expanded.len(), &token.at)?;
            self.words.warnings.extend(Key::likely_mistake(token));
            keys.extend(expanded);
        }
        let directives = self.directives(open.as_ref())?;
        if keys.is_empty() {
            self.words.warnings.push(start.error("this block names no zone, so it is ignored"));
            return Ok(None);
        }
        Ok(Some(Block { keys, directives }))
    }

    /// The words before a block, and its `{` if it has one.
    fn header(&mut self, mut word: Word) -> Result<(Vec<Token>, Option<Token>), Diagnostic> {
        let mut names = Vec::new();
        loop {
            let mut token = word.token;
            match token.as_str() {
                "{" => return Ok((names, Some(token))),
                "}" => return Err(token.error(CLOSES_NOTHING)),
                "import" => return Err(token.error("`import` must start its line")),
                _ => {}
            }
            // An unset variable leaves an empty word, which is no key.
            let is_blank = token.text.is_empty();
            let next = if token.text.ends_with(',') {
                token.text.pop();
                let next = self.words.next_statement()?.filter(|next| !next.is("{"));
                let extra = || token.error("no zone follows this comma").help("remove the comma");
                Some(next.ok_or_else(extra)?)
            } else {
                self.words.next_on_line().or_else(|| self.words.next_if("{"))
            };
            if !is_blank {
                names.push(token);
            }
            let Some(next) = next else { return Ok((names, None)) };
            word = next;
        }
    }

    /// The words up to the `}` that matches `open`. Their imports run when the snippet is imported.
    fn snippet(&mut self, open: &Token) -> Result<Vec<Word>, Diagnostic> {
        let mut body = Vec::new();
        let mut depth = 0_usize;
        loop {
            let word = self.words.next().ok_or_else(|| self.unclosed(open))?;
            match word.token.as_str() {
                "{" => depth += 1,
                "}" if depth == 0 => return Ok(body),
                "}" => depth -= 1,
                _ => {}
            }
            body.push(word);
        }
    }

    fn directives(&mut self, open: Option<&Token>) -> Result<Vec<Directive>, Diagnostic> {
        let mut directives = Vec::new();
        let mut last_end = End::Line;
        while let Some(word) = self.words.next_statement()? {
            if word.is("}") {
                return Ok(directives);
            }
            let (directive, end) = self.directive(word.token, 0)?;
            directives.push(directive);
            last_end = end;
        }
        if let Some(open) = open {
            // CoreDNS lets one `}` at the very end close both a directive and its block.
            let unclosed = self.unclosed(open);
            if last_end != End::OwnBrace {
                return Err(unclosed);
            }
            self.words.warnings.push(unclosed);
        }
        Ok(directives)
    }

    /// Reads a directive or, at a `depth` above zero, an option.
    fn directive(&mut self, name: Token, depth: usize) -> Result<(Directive, End), Diagnostic> {
        if name.text == "{" {
            let help = "put it at the end of the line that it belongs to";
            return Err(name.error("this `{` follows no directive on its line").help(help));
        }
        let mut directive = Directive { name, args: Vec::new(), options: Vec::new() };
        while let Some(Word { token, .. }) = self.words.next_on_line() {
            match token.as_str() {
                "{" => {
                    directive.options = self.options(&token, depth + 1)?;
                    return Ok((directive, End::OwnBrace));
                }
                "}" if depth > 0 && !directive.args.is_empty() => {
                    return Ok((directive, End::OuterBrace));
                }
                "}" => return Err(misplaced(&token)),
                _ => directive.args.push(token),
            }
        }
        Ok((directive, End::Line))
    }

    fn options(&mut self, open: &Token, depth: usize) -> Result<Vec<Directive>, Diagnostic> {
        if depth > MAX_NESTING {
            let message = format!("braces are nested over the limit of {MAX_NESTING} deep");
            return Err(open.error(message).help("is a `}` missing above?"));
        }
        let mut options = Vec::new();
        loop {
            let word = self.words.next_statement()?.ok_or_else(|| self.unclosed(open))?;
            if word.is("}") {
                break;
            }
            let (option, end) = self.directive(word.token, depth)?;
            options.push(option);
            if end == End::OuterBrace {
                break;
            }
        }
        self.words.next_on_line().map_or(Ok(options), |extra| Err(misplaced(&extra.token)))
    }

    /// The error for a missing `}`. Points at an unclosed quote instead, if one consumed the brace.
    fn unclosed(&self, open: &Token) -> Diagnostic {
        let brace = || open.error("this `{` is never closed").help("add `}` on a line of its own");
        self.words.unclosed_quote.clone().unwrap_or_else(brace)
    }
}

fn misplaced(token: &Token) -> Diagnostic {
    token.error(format!("unexpected `{}`", token.text)).help("put `}` on a line of its own")
}

#[cfg(test)]
mod tests;
