//! Limits on a Corefile's size. Ten thousand zones of fifty words use half of the tightest one.

use super::{Diagnostic, Location, Token};

/// The bytes of a Corefile and of all the files that it imports.
pub const MAX_SIZE: u64 = 32 << 20;
/// The bytes of all words, once imports and variables are pasted in.
pub(super) const MAX_TEXT: usize = 8 << 20;
pub(super) const MAX_WORDS: usize = 1_000_000;
/// Files and snippets pasted in. CoreDNS allows as many files.
pub(super) const MAX_IMPORTS: usize = 100_000;
pub(super) const MAX_IMPORT_DEPTH: usize = 32;
/// Braces within a server block. No directive needs more than two levels.
pub(super) const MAX_NESTING: usize = 16;
/// Zones of all blocks, once CIDR keys are expanded.
pub(super) const MAX_KEYS: usize = 100_000;

/// What one load has used so far.
#[derive(Default)]
pub(super) struct SizeBudget {
    size: u64,
    text: usize,
    words: usize,
    imports: usize,
    keys: usize,
}

impl SizeBudget {
    pub fn file(&mut self, name: &str, size: usize) -> Result<(), Diagnostic> {
        self.size += size as u64;
        if self.size <= MAX_SIZE {
            return Ok(());
        }
        let limit = MAX_SIZE >> 20;
        Err(Diagnostic::unplaced(format!(
            "{name} takes the Corefile over the limit of {limit} MiB"
        )))
    }

    pub fn word(&mut self, token: &Token) -> Result<(), Diagnostic> {
        let size = token.text.len().max(token.at.span.len());
        spend(&mut self.words, 1, MAX_WORDS, "words", &token.at)?;
        spend(&mut self.text, size, MAX_TEXT, "bytes of words", &token.at)
    }

    pub fn imports(&mut self, count: usize, at: &Location) -> Result<(), Diagnostic> {
        spend(&mut self.imports, count, MAX_IMPORTS, "imports", at)
    }

    pub fn keys(&mut self, count: usize, at: &Location) -> Result<(), Diagnostic> {
        spend(&mut self.keys, count, MAX_KEYS, "zones", at)
    }
}

fn spend(
    used: &mut usize,
    amount: usize,
    limit: usize,
    what: &str,
    at: &Location,
) -> Result<(), Diagnostic> {
    *used += amount;
    if *used <= limit {
        return Ok(());
    }
    Err(Diagnostic::new(at, format!("the Corefile is over the limit of {limit} {what}")))
}
