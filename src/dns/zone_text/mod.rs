//! Records as zone files write them (RFC 1035 section 5).
//!
//! hickory-proto's reader gives no line numbers, and refuses `@` in record data, an underscore
//! inside a label and quotes inside parentheses. So it only reads the data of the rarer types.

mod lexer;
mod record;

pub use lexer::{Entry, Lexer, Word, unescape};
pub use record::{Defaults, Fields, is_ttl_or_class, parse_name, parse_seconds};
