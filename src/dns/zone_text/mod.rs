//! Records as zone files write them (RFC 1035 section 5).
//!
//! hickory-proto's parser gives no line numbers, takes some relative names for absolute ones, and
//! rejects `@` in record data, an underscore inside a label and quotes inside parentheses.

mod data;
mod generate;
mod lexer;
mod location;
mod record;
mod service_parameters;

pub use generate::Generator;
pub use lexer::{Lexer, Word, ZoneEntry, unescape};
pub use record::{Defaults, Fields, WireRecord, is_ttl_or_class, parse_name, parse_seconds};
