//! Records as zone files write them (RFC 1035 section 5).
//!
//! hickory-proto's parser gives no line numbers, and rejects `@` in record data, an underscore
//! inside a label and quotes inside parentheses. So it is used only for the data of rarer types.

mod lexer;
mod record;

pub use lexer::{Lexer, Word, ZoneEntry, unescape};
pub use record::{Defaults, Fields, is_ttl_or_class, parse_name, parse_seconds};
