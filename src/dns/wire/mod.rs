//! DNS messages as bytes: reading, building and patching them. No I/O.
//!
//! Nothing here decodes more of a record than its names, so what an upstream sent reaches the client
//! unchanged unless there is a reason to change it. Code that must edit records uses hickory-proto.

mod chain;
mod codes;
mod edns;
mod extended_error;
mod fit;
pub mod header;
mod message;
mod name;
#[cfg(test)]
mod properties;
mod query;
mod rebuild;
mod reply;

pub use chain::ReplyKind;
pub use codes::{Class, Rcode, RecordType};
pub use edns::{Edns, OptionCode, add_option, push_opt, retain_options};
pub use extended_error::{ErrorCode, ExtendedError, strip_opt_but_errors};
pub use fit::fit_to_client;
pub use header::Flag;
pub use message::{Malformed, Message, Record, Section, strip_opt};
pub use name::{InlineName, Name, NameError, NameRef, read_escape, to_ascii};
pub use query::{Query, Refusal, bare_error, build_query, same_question};
pub use rebuild::{Rebuilder, expand_names};
pub use reply::{Owner, Reply};

/// The largest message that the two-byte length prefix of TCP can carry.
pub const MAX_MESSAGE: usize = 65_535;

/// What every client accepts over UDP (RFC 1035).
pub const CLASSIC_UDP_SIZE: u16 = 512;

/// The size that avoids fragmentation on nearly every path (DNS Flag Day 2020).
pub const SAFE_UDP_SIZE: u16 = 1232;

/// The transport protocol. TLS counts as TCP: it has the same framing and size limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Udp,
    Tcp,
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Udp => "udp",
            Self::Tcp => "tcp",
        }
    }
}

fn read_u16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}
