//! Files that people write: from bytes to text, lines and words.

mod odd_character;
mod warnings;

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};

pub use odd_character::OddCharacter;
pub use warnings::LineWarnings;

/// UTF-8, or what a byte order mark says. What cannot be decoded becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

/// Applies `edit` to what follows any byte order mark, and keeps the file's encoding. UTF-16 is
/// edited as UTF-8, and anything else as it is, so that bytes which are not UTF-8 survive.
///
/// `None` for broken UTF-16, which could not be written back as it was.
pub fn edit_encoded(file: &[u8], edit: impl FnOnce(&[u8]) -> Vec<u8>) -> Option<Vec<u8>> {
    let (encoding, length) = Encoding::for_bom(file).unwrap_or((UTF_8, 0));
    let (mark, body) = file.split_at(length);
    if encoding == UTF_8 {
        return Some([mark, &edit(body)].concat());
    }
    let old = encoding.decode_without_bom_handling_and_without_replacement(body)?;
    let new = String::from_utf8(edit(old.as_bytes())).ok()?;
    let bytes_of = if encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
    Some(mark.iter().copied().chain(new.encode_utf16().flat_map(bytes_of)).collect())
}

/// The byte that ends lines. A lone CR counts only in a file that has no other kind.
pub fn line_end(bytes: &[u8]) -> u8 {
    if bytes.contains(&b'\r') && !bytes.contains(&b'\n') { b'\r' } else { b'\n' }
}

/// Each line with its number.
pub fn lines(text: &str) -> impl Iterator<Item = (&str, u32)> {
    text.split(char::from(line_end(text.as_bytes()))).zip(1..)
}

/// A byte order mark counts as a space, because joining files leaves one in the middle.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

pub fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(is_space).filter(|word| !word.is_empty())
}
