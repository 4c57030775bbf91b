//! The ways in which forwarding fails.

use std::sync::Arc;

/// Why there is no reply to relay.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForwardError {
    #[error("forwarding loop: {0} sends the query back, and no other upstream is left")]
    Loop(Arc<str>),
    /// In CoreDNS's words, which `consolidate` patterns are written for.
    #[error("{0}")]
    Network(Arc<str>),
    /// As `Network`, but nothing came back at all.
    #[error("{0}")]
    Timeout(Arc<str>),
    #[error("{0} keeps leaving this question unanswered, so it is not asked for a few seconds")]
    HeldBack(Arc<str>),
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
