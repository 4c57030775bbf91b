//! Warnings about the lines of a file that is used in spite of them.

use std::fmt::Display;
use std::path::Path;

use super::OddCharacter;

/// The wrong file may have millions of bad lines.
const MAX_DESCRIBED: usize = 20;
const MAX_NUMBERED: usize = 100;
const MAX_QUOTED_BYTES: usize = 80;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LineWarnings {
    described: Vec<(u32, String)>,
    numbered: Vec<u32>,
    others: usize,
}

impl LineWarnings {
    /// Notes that `word` on `line` has a fault, such as "is not an address".
    pub fn add(&mut self, line: u32, word: &str, fault: impl Display) {
        if self.described.len() < MAX_DESCRIBED {
            let quoted = &word[..word.floor_char_boundary(MAX_QUOTED_BYTES)];
            self.described.push((line, OddCharacter::explain(word, format!("`{quoted}` {fault}"))));
        } else if self.numbered.len() == MAX_NUMBERED {
            self.others += 1;
        } else if self.numbered.last() != Some(&line) {
            self.numbered.push(line);
        }
    }

    pub fn messages(&self, path: &Path) -> Vec<String> {
        let path = path.display();
        let mut messages: Vec<_> =
            self.described.iter().map(|(line, text)| format!("{path}:{line}: {text}")).collect();
        if !self.numbered.is_empty() {
            let lines = self.numbered.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
            let others = match self.others {
                0 => String::new(),
                count => format!(", and {count} more"),
            };
            messages.push(format!("{path} has further faults on lines {lines}{others}"));
        }
        messages
    }
}
