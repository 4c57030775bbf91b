//! From tokens to blocks.

use std::path::Path;

use super::{Corefile, Diagnostic};

impl Corefile {
    /// `default_port` is for `dns://` keys that name none.
    pub fn read(_path: &Path, _default_port: u16) -> Result<Self, Diagnostic> {
        Err(Diagnostic::unplaced("not supported yet"))
    }

    /// Parses `text` as if it had been read from `path`.
    pub fn parse(_path: &Path, _text: &[u8], _default_port: u16) -> Result<Self, Diagnostic> {
        Err(Diagnostic::unplaced("not supported yet"))
    }

    /// The SHA-512 of the parsed tokens and their lines, in hex: what `reload` compares.
    pub fn digest(&self) -> String {
        String::new()
    }
}
