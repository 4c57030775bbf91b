//! Command lines in the style of Go programs.

use super::Setting;

/// The words of a command line, each with the file that holds it.
#[derive(Default)]
pub(super) struct Flags(pub Vec<Setting<String>>);

impl Flags {
    /// Each value of `--name=VALUE` or `--name VALUE`, with one dash or two, in order.
    pub fn all(&self, name: &str) -> Vec<Setting<String>> {
        let value_at = |(index, word): (usize, &Setting<String>)| {
            let flag = word.value.strip_prefix('-')?.trim_start_matches('-');
            let value = match flag.split_once('=') {
                Some((flag, value)) if flag == name => value,
                None if flag == name => &self.0.get(index + 1)?.value,
                _ => return None,
            };
            Some(Setting::new(value.to_owned(), word.origin.clone()))
        };
        self.0.iter().enumerate().filter_map(value_at).collect()
    }

    pub fn last(&self, name: &str) -> Option<Setting<String>> {
        self.all(name).pop()
    }

    pub fn has_word(&self, word: &str) -> bool {
        self.0.iter().any(|candidate| candidate.value == word)
    }
}
