//! What the forwarder is asked, by whom, and how that can end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use crate::upstream::Id;
use crate::upstream::route::Route;
use crate::wire::{
    Class, Flag, Name, OptionCode, Protocol, Query, RecordType, header, retain_options, strip_opt,
};

/// Queries with equal keys share one exchange.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    route: Id,
    pub name: Name,
    pub qtype: RecordType,
    qclass: Class,
    /// The opcode, and the flags that can change an answer.
    flags: u8,
    /// What makes an answer one client's own: its subnet, or all that it signed.
    personal: Box<[u8]>,
}

/// A query, and the route that it is to take.
pub struct Question {
    pub(super) route: Arc<Route>,
    pub(super) key: Key,
    /// As it goes upstream, but for the ID.
    pub(super) bytes: Vec<u8>,
    question_end: usize,
}

impl Question {
    /// With `want_ad`, the upstream is asked whether the answer is authentic (RFC 6840), so that a
    /// cache can tell the clients that ask later.
    pub fn new(route: Arc<Route>, query: &Query<'_>, want_ad: bool) -> Self {
        let mut bytes = query.bytes().to_vec();
        let personal = if query.is_signed() {
            &query.bytes()[2..]
        } else {
            if want_ad {
                header::set_flag(&mut bytes, Flag::AuthenticData, true);
            }
            query.edns.and_then(|edns| edns.option(OptionCode::CLIENT_SUBNET)).unwrap_or_default()
        };
        let flags = [Flag::RecursionDesired, Flag::CheckingDisabled, Flag::AuthenticData]
            .map(|flag| header::flag(&bytes, flag))
            .into_iter()
            .chain([query.dnssec_ok()])
            .fold(header::opcode(&bytes), |flags, flag| flags << 1 | u8::from(flag));
        let key = Key {
            route: route.id,
            name: query.name().to_name(),
            qtype: query.qtype,
            qclass: query.qclass,
            flags,
            personal: personal.into(),
        };
        Self { route, key, bytes, question_end: query.question_end() }
    }

    /// Removes the EDNS options that are not part of the key, or else an OPT that says nothing more.
    /// Says whether there was anything to remove.
    pub(super) fn simplify(&mut self) -> bool {
        let before = self.bytes.len();
        retain_options(&mut self.bytes, |code| code == OptionCode::CLIENT_SUBNET);
        let is_needless = self.bytes.len() == before
            && self.key.personal.is_empty()
            && Query::parse(&self.bytes).is_ok_and(|query| !query.dnssec_ok());
        if is_needless {
            let _ = strip_opt(&mut self.bytes);
        }
        self.bytes.len() < before
    }

    /// The question section.
    pub(super) fn section(&self) -> &[u8] {
        &self.bytes[header::LEN..self.question_end]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Asker {
    pub peer: SocketAddr,
    /// The address of ours that it asked.
    pub local: SocketAddr,
    pub protocol: Protocol,
    pub gives_up: Option<Instant>,
    /// A cache refresh. It is no sign of a loop when it repeats a client's question.
    pub background: bool,
}

/// Why there is no reply to relay.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForwardError {
    #[error("forwarding loop: {0} sends the query back, and no other upstream is left")]
    Loop(Arc<str>),
    /// In CoreDNS's words, which `consolidate` patterns are written for.
    #[error("{0}")]
    Network(Arc<str>),
    #[error("no upstream is configured")]
    NoUpstream,
    #[error("no healthy proxies")]
    AllDown,
    #[error("concurrent queries exceeded maximum {0}")]
    TooConcurrent(u32),
    #[error("queries per second exceeded maximum {0}")]
    TooFrequent(u32),
    #[error("too many queries are pending")]
    Shed,
    #[error("no reply in time")]
    GaveUp,
    #[error("another resolver's loop probe came round twice")]
    RepeatedProbe,
    #[error("our own loop probe came back")]
    ReturnedProbe,
}

/// A reply to the same question, though perhaps under another's ID and spelling.
pub type Answer = Result<Vec<u8>, ForwardError>;
