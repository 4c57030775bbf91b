//! The Corefile grammar: tokens, blocks, imports and diagnostics. It knows no directive.

mod arguments;
mod diagnostic;
mod parser;
mod syntax;

pub use diagnostic::{Diagnostic, Severity};
pub use syntax::{Block, Corefile, Directive, Key, Location, Scheme, Source, Token};
