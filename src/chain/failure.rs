//! Errors that unloop itself answers with.

use std::borrow::Cow;

use crate::dns::wire::{ErrorCode, ExtendedError, Query, Rcode};
use crate::upstream::{self, ForwardError};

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
        let text = text.into();
        // A text that was put together may hold names and paths that are not the client's business.
        let public = match text {
            Cow::Borrowed(fixed) => fixed,
            Cow::Owned(_) => "a directive failed; see `unloop query`",
        };
        Self { rcode: Rcode::SERVFAIL, text, extended: Some(ErrorCode::OTHER.saying(public)) }
    }

    /// A SERVFAIL because something has yet to be loaded.
    pub fn not_ready(text: &'static str) -> Box<Self> {
        Box::new(Self { extended: Some(ErrorCode::NOT_READY.saying(text)), ..Self::servfail(text) })
    }

    /// What a client and the log are told when forwarding fails.
    pub fn of_forwarding(error: &ForwardError, query: &Query<'_>) -> Box<Self> {
        use ForwardError::{RepeatedProbe, ReturnedProbe, Shed, TooConcurrent, TooFrequent};
        let rcode = match error {
            // Unlike SERVFAIL, caches downstream do not hold on to REFUSED. But the sender of a probe
            // would take it for proof that there is no loop.
            TooConcurrent(_) | TooFrequent(_) | Shed if !upstream::is_probe(query.name()) => {
                Rcode::REFUSED
            }
            ReturnedProbe => Rcode::NXDOMAIN,
            _ => Rcode::SERVFAIL,
        };
        // Probes are everyday events while a loop lasts, and the loop has its own log entry.
        let is_logged = !matches!(error, RepeatedProbe | ReturnedProbe);
        let text = if is_logged { error.to_string() } else { String::new() };
        Box::new(Self { rcode, text: text.into(), extended: for_client(error) })
    }
}

/// The texts name no upstream, since any pod may read them. RFC 8914 has no code for a loop or a
/// limit, so those are "Other".
fn for_client(error: &ForwardError) -> Option<ExtendedError<'static>> {
    let (other, unreachable) = (ErrorCode::OTHER, ErrorCode::NO_REACHABLE_AUTHORITY);
    Some(match error {
        ForwardError::Loop(_) | ForwardError::RepeatedProbe => {
            other.saying("forwarding loop: the upstream sends this query back; see `unloop status`")
        }
        ForwardError::Network(_) => {
            ErrorCode::NETWORK_ERROR.saying("the exchange with the upstream failed")
        }
        ForwardError::Timeout(_) | ForwardError::GaveUp => {
            unreachable.saying("no upstream replied in time")
        }
        ForwardError::HeldBack(_) => {
            unreachable.saying("the upstream keeps leaving this question unanswered")
        }
        ForwardError::NoUpstream => unreachable.saying("no upstream is configured"),
        ForwardError::AllDown => unreachable.saying("every upstream is down"),
        ForwardError::TooConcurrent(_) => other.saying("over the limit of max_concurrent"),
        ForwardError::TooFrequent(_) => other.saying("over the limit of max_qps"),
        ForwardError::Shed => other.saying("too many queries are pending"),
        ForwardError::ReturnedProbe => return None,
    })
}
