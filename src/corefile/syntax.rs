//! A parsed Corefile, with imports pasted in and variables expanded.

use std::fmt;
use std::sync::Arc;

use super::Diagnostic;
use crate::dns::wire::{Name, Protocol};

/// A file's name, as shown to the user, and its text.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

/// A line of a file. It displays as `FILE:LINE`.
#[derive(Clone, Debug)]
pub struct Location {
    pub source: Arc<Source>,
    pub line: u32,
    /// The bytes of the source to underline.
    pub span: std::ops::Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub text: String,
    pub at: Location,
}

/// One line: a directive in a server block, or an option in a directive's braces.
#[derive(Clone, Debug)]
pub struct Directive {
    pub name: Token,
    pub args: Vec<Token>,
    /// The lines between its braces, if it has any.
    pub options: Vec<Directive>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scheme {
    Dns,
    Tls,
    Https,
    Quic,
}

/// One zone that a block serves. A CIDR gives several, from the same token.
#[derive(Clone, Debug)]
pub struct Key {
    pub scheme: Scheme,
    pub zone: Name,
    pub port: u16,
    pub token: Token,
}

#[derive(Clone, Debug)]
pub struct Block {
    /// Never empty.
    pub keys: Vec<Key>,
    pub directives: Vec<Directive>,
}

#[derive(Clone, Debug)]
pub struct Corefile {
    pub blocks: Vec<Block>,
    pub warnings: Vec<Diagnostic>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line)
    }
}

impl Scheme {
    pub const ALL: [Self; 4] = [Self::Dns, Self::Tls, Self::Https, Self::Quic];

    /// The kinds of socket that it listens on.
    pub fn protocols(self) -> &'static [Protocol] {
        match self {
            Self::Dns => &[Protocol::Udp, Protocol::Tcp],
            Self::Tls | Self::Https => &[Protocol::Tcp],
            Self::Quic => &[Protocol::Udp],
        }
    }

    /// Whether the two would need the same socket, if they were on one port.
    pub fn overlaps(self, other: Self) -> bool {
        self.protocols().iter().any(|protocol| other.protocols().contains(protocol))
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dns => "dns",
            Self::Tls => "tls",
            Self::Https => "https",
            Self::Quic => "quic",
        })
    }
}
