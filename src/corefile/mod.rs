//! The Corefile grammar: tokens, blocks, imports and diagnostics. Directives are defined elsewhere.

mod arguments;
mod diagnostic;
mod flatten;
mod glob;
mod key;
mod lexer;
mod limits;
mod parser;
mod stream;
mod syntax;
mod volume;

pub use arguments::parse_duration;
pub use diagnostic::{Diagnostic, Severity};
pub use limits::MAX_SIZE;
pub use syntax::{Block, Corefile, Directive, Key, Location, Scheme, Source, Token};
pub use volume::{MountedFile, Volume};
