//! The words of a Corefile in reading order, with files and snippets pasted in on request.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::lexer::{Lexeme, lexemes};
use super::limits::{MAX_IMPORT_DEPTH, MAX_SIZE, SizeBudget};
use super::{Diagnostic, Source, Token, glob};
use crate::support::watch;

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
pub(super) struct WordStream {
    /// In reverse order, so that taking a word and inserting an import both work at the end.
    unread: Vec<Word>,
    snippets: HashMap<String, Vec<Word>>,
    pub budget: SizeBudget,
    pub warnings: Vec<Diagnostic>,
    /// The diagnostic for an unclosed quote, which consumes the rest of its file.
    pub unclosed_quote: Option<Diagnostic>,
}

impl WordStream {
    pub fn new(path: &Path, text: &[u8]) -> Result<Self, Diagnostic> {
        let mut stream = Self::default();
        let words = stream.lex(path, text)?;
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
        let argument = self.next_on_line().filter(|word| !word.is(""));
        let (Some(Word { token: target, .. }), None) = (argument, self.next_on_line()) else {
            let error = keyword.token.error("`import` takes exactly one argument");
            return Err(error.help("usage: import SNIPPET|FILE|PATTERN"));
        };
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
        let paths = self.find_files(importer.parent().unwrap_or(Path::new("")), target)?;
        self.budget.imports(paths.len().max(1), &target.at)?;
        let mut words = Vec::new();
        for path in paths {
            let text = watch::read(&path, MAX_SIZE).map_err(|error| {
                let rejection = target.error(format!("cannot import {}: {error}", path.display()));
                if path.exists() || target.text.contains(['/', '.']) {
                    return rejection;
                }
                rejection.help("a snippet must be defined above the line that imports it")
            })?;
            words.extend(self.lex(&path, &text)?);
        }
        Ok(words)
    }

    fn find_files(&mut self, base: &Path, target: &Token) -> Result<Vec<PathBuf>, Diagnostic> {
        let pattern = target.as_str();
        if !glob::is_pattern(pattern) {
            return Ok(vec![base.join(pattern)]);
        }
        if !glob::is_allowed(pattern) {
            let error = target.error(format!("the pattern `{pattern}` has too many wildcards"));
            return Err(error.help("use at most one `*` and one `?`, and no `[...]`"));
        }
        let paths = glob::expand(base, pattern);
        if paths.is_empty() {
            // CoreDNS's exact wording, because existing log filters match it.
            let message = format!("No files matching import glob pattern: {pattern}");
            self.warnings.push(target.error(message));
        }
        Ok(paths)
    }

    fn lex(&mut self, path: &Path, bytes: &[u8]) -> Result<Vec<Word>, Diagnostic> {
        let name = path.display().to_string();
        self.budget.file(&name, bytes.len())?;
        Source::refuse_utf16(&name, bytes)?;
        // The grammar discards CR, so the whole file would be one line, or one comment.
        if watch::line_end(bytes) == b'\r' && bytes.trim_ascii_end().contains(&b'\r') {
            let error = Diagnostic::unplaced(format!("the lines of {name} end in CR alone"));
            return Err(error.help("save it with LF or CRLF line ends"));
        }
        let text = String::from_utf8_lossy(bytes);
        let text = text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned();
        let file = Rc::<Path>::from(path);
        let mut words = Vec::new();
        for Lexeme { token, starts_line, unclosed } in lexemes(Source { name, text }) {
            self.budget.word(&token)?;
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
