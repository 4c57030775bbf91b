//! The words of a Corefile in reading order, with files and snippets pasted in on request.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use super::lexer::{Lexeme, lexemes};
use super::limits::{MAX_IMPORT_DEPTH, MAX_SIZE, SizeBudget};
use super::{Diagnostic, Source, Token, Volume, glob};
use crate::support::{text, watch};

/// A file that is not text at all would give one for each word.
const MAX_WORD_WARNINGS: usize = 100;

#[derive(Clone)]
pub(super) struct Word {
    pub token: Token,
    starts_line: bool,
    /// The file that contains the word. Relative imports are resolved from its directory.
    file: Rc<Path>,
    /// The import nesting depth.
    depth: usize,
}

impl Word {
    pub fn is(&self, text: &str) -> bool {
        self.token.text == text
    }
}

#[derive(Default)]
pub(super) struct WordStream<'a> {
    volume: Option<&'a Volume>,
    /// In reverse order, so that taking a word and inserting an import both work at the end.
    unread: Vec<Word>,
    snippets: HashMap<String, Vec<Word>>,
    pub budget: SizeBudget,
    pub warnings: Vec<Diagnostic>,
    /// The diagnostic for an unclosed quote, which consumes the rest of its file.
    pub unclosed_quote: Option<Diagnostic>,
}

pub(super) fn decode(path: &Path, bytes: &[u8]) -> Source {
    Source { name: path.display().to_string(), text: text::decode(bytes).into_owned() }
}

impl<'a> WordStream<'a> {
    pub fn new(
        path: &Path,
        source: Source,
        volume: Option<&'a Volume>,
    ) -> Result<Self, Diagnostic> {
        let mut stream = Self { volume, ..Self::default() };
        let words = stream.lex(path, source)?;
        stream.paste(words, 0);
        Ok(stream)
    }

    pub fn next(&mut self) -> Option<Word> {
        self.unread.pop()
    }

    pub fn next_if(&mut self, text: &str) -> Option<Word> {
        self.unread.pop_if(|word| word.is(text))
    }

    pub fn next_on_line(&mut self) -> Option<Word> {
        self.unread.pop_if(|word| !word.starts_line)
    }

    /// The first word of the next statement, after expanding any `import` lines.
    pub fn next_statement(&mut self) -> Result<Option<Word>, Diagnostic> {
        while let Some(keyword) = self.next_if("import") {
            self.import(&keyword)?;
        }
        Ok(self.next())
    }

    pub fn define(&mut self, at: &Token, name: &str, body: Vec<Word>) -> Result<(), Diagnostic> {
        match self.snippets.insert(name.to_owned(), body) {
            Some(_) => Err(at.error(format!("the snippet `{name}` is already defined"))),
            None => Ok(()),
        }
    }

    fn import(&mut self, keyword: &Word) -> Result<(), Diagnostic> {
        let (Some(Word { token: target, .. }), None) = (self.next_on_line(), self.next_on_line())
        else {
            return Err(import_usage(&keyword.token));
        };
        if target.text.is_empty() {
            return Err(import_usage(&target));
        }
        if keyword.depth == MAX_IMPORT_DEPTH {
            let message = format!("imports are nested over the limit of {MAX_IMPORT_DEPTH} deep");
            return Err(target
                .error(message)
                .help(format!("does `{}` import itself?", target.text)));
        }
        let words = match self.snippets.get(&target.text) {
            Some(body) => {
                self.budget.imports(1, &target.at)?;
                body.iter().try_for_each(|word| self.budget.word(&word.token))?;
                body.clone()
            }
            None => self.read_files(&keyword.file, &target)?,
        };
        self.paste(words, keyword.depth + 1);
        Ok(())
    }

    fn read_files(&mut self, importer: &Path, target: &Token) -> Result<Vec<Word>, Diagnostic> {
        let (base, pattern) = (importer.parent().unwrap_or(Path::new("")), target.as_str());
        if !glob::is_allowed(pattern) {
            let error = target.error(format!("the pattern `{pattern}` has too many wildcards"));
            return Err(error.help("use at most one `*` and one `?`, and no `[...]`"));
        }
        if let Some(volume) = self.volume {
            return self.read_volume(volume, base, target);
        }
        let paths = match glob::is_pattern(pattern) {
            true => glob::expand(base, pattern),
            false => vec![base.join(pattern)],
        };
        self.count_files(paths.len(), target)?;
        let mut words = Vec::new();
        for path in paths {
            let bytes = watch::read(&path, MAX_SIZE).map_err(|error| {
                let rejection = target.error(format!("cannot import {}: {error}", path.display()));
                if path.exists() || target.text.contains(['/', '.']) {
                    return rejection;
                }
                rejection.help("a snippet must be defined above the line that imports it")
            })?;
            words.extend(self.lex(&path, decode(&path, &bytes))?);
        }
        Ok(words)
    }

    fn read_volume(
        &mut self,
        volume: &Volume,
        base: &Path,
        target: &Token,
    ) -> Result<Vec<Word>, Diagnostic> {
        let files = volume.import(&base.join(&target.text));
        self.count_files(files.len(), target)?;
        let mut words = Vec::new();
        for file in files {
            words.extend(self.lex(&file.path, file.source.clone())?);
        }
        Ok(words)
    }

    fn count_files(&mut self, count: usize, target: &Token) -> Result<(), Diagnostic> {
        if count == 0 {
            self.warnings.push(target.error(match target.as_str() {
                // CoreDNS's exact wording, because existing log filters match it.
                pattern if glob::is_pattern(pattern) => {
                    format!("No files matching import glob pattern: {pattern}")
                }
                name => format!("`{name}` is neither a snippet nor a key, so it is not checked"),
            }));
        }
        self.budget.imports(count.max(1), &target.at)
    }

    fn lex(&mut self, path: &Path, source: Source) -> Result<Vec<Word>, Diagnostic> {
        let (name, bytes) = (&source.name, source.text.as_bytes());
        self.budget.file(name, bytes.len())?;
        // The grammar discards CR, so the whole file would be one line, or one comment.
        if text::line_end(bytes) == b'\r' && bytes.trim_ascii_end().contains(&b'\r') {
            let error = Diagnostic::unplaced(format!("the lines of {name} end in CR alone"));
            return Err(error.help("save it with LF or CRLF line ends"));
        }
        let file = Rc::<Path>::from(path);
        let mut words = Vec::new();
        for Lexeme { token, starts_line, unclosed } in lexemes(source) {
            self.budget.word(&token)?;
            if self.warnings.len() < MAX_WORD_WARNINGS {
                self.warnings.extend(token.hidden_fault());
            }
            if unclosed {
                let diagnostic = token.error("this quote is never closed");
                self.unclosed_quote = Some(diagnostic.help("add the closing `\"`"));
            }
            words.push(Word { token, starts_line, file: file.clone(), depth: 0 });
        }
        Ok(words)
    }

    fn paste(&mut self, mut words: Vec<Word>, depth: usize) {
        if let Some(first) = words.first_mut() {
            first.starts_line = true;
        }
        self.unread.extend(words.into_iter().rev().map(|word| Word { depth, ..word }));
    }
}

fn import_usage(at: &Token) -> Diagnostic {
    at.error("`import` takes exactly one argument").help("usage: import SNIPPET|FILE|PATTERN")
}
