//! Errors that unloop itself answers with.

use std::borrow::Cow;

use crate::dns::wire::{ExtendedError, Query, Rcode};
use crate::upstream::{self, ForwardError};

/// RFC 8914 has no code for a loop, so it is "Other", and the text says it.
const LOOP: ExtendedError = ExtendedError {
    code: 0,
    text: "forwarding loop: the upstream sends this query back; see `unloop status`",
};

/// An error raised inside unloop, as opposed to an error code relayed from an upstream.
#[derive(Clone, Debug)]
pub struct Failure {
    pub rcode: Rcode,
    /// What `errors` logs.
    pub text: Cow<'static, str>,
    /// What the client is told, if it uses EDNS.
    pub extended: Option<ExtendedError<'static>>,
}

impl Failure {
    pub fn servfail(text: impl Into<Cow<'static, str>>) -> Self {
        Self { rcode: Rcode::SERVFAIL, text: text.into(), extended: None }
    }

    /// What a client and the log are told when forwarding fails.
    pub fn of_forwarding(error: &ForwardError, query: &Query<'_>) -> Box<Self> {
        use ForwardError::{Loop, RepeatedProbe, ReturnedProbe, Shed, TooConcurrent, TooFrequent};
        let (rcode, extended) = match error {
            // Unlike SERVFAIL, caches downstream do not hold on to REFUSED. But the sender of a probe
            // would take it for proof that there is no loop.
            TooConcurrent(_) | TooFrequent(_) | Shed if !upstream::is_probe(query.name()) => {
                (Rcode::REFUSED, None)
            }
            Loop(_) | RepeatedProbe => (Rcode::SERVFAIL, Some(LOOP)),
            ReturnedProbe => (Rcode::NXDOMAIN, None),
            _ => (Rcode::SERVFAIL, None),
        };
        // Probes are everyday events while a loop lasts, and the loop has its own log entry.
        let is_logged = !matches!(error, RepeatedProbe | ReturnedProbe);
        let text = if is_logged { error.to_string() } else { String::new() };
        Box::new(Self { rcode, text: text.into(), extended })
    }
}
