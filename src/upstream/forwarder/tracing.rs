//! Recording an exchange's attempts in the traces of the queries that wait for it.

use std::time::Instant;

use super::exchange::Attempt;
use super::pending::Pending;
use super::received::{Received, ReplyClass};
use crate::trace::{Event, Trace};
use crate::upstream::route::Route;
use crate::upstream::sources::address::Scheme;
use crate::upstream::transport::Fault;

/// Adds a trace to an exchange that is under way, with the attempts that are still out.
#[cold]
pub fn join<W, H>(trace: &Trace, now: Instant, pending: &mut Pending<W, H>) {
    trace.add(now, Event::Joined);
    for sent in &pending.in_flight {
        if let Some(attempt) = pending.exchange.attempt(sent.number) {
            note_attempt(trace, sent.serial, &pending.exchange.question.route, attempt);
        }
    }
    pending.traces.push(trace.clone());
}

#[cold]
pub fn note_attempt(trace: &Trace, serial: u32, route: &Route, attempt: &Attempt) {
    let upstream = &route.members[attempt.member].upstream;
    let protocol = match upstream.endpoint.scheme {
        Scheme::Dns => attempt.protocol.as_str(),
        Scheme::Tls => "tls",
        Scheme::Https => "https",
        Scheme::Quic => "quic",
    };
    trace.attempt_left(attempt.leaves_at, serial, upstream.to_string(), protocol);
}

#[cold]
pub fn note_packet(trace: &Trace, now: Instant, serial: u32, received: &Received) {
    let (outcome, is_final) = match received {
        Received::Reply(reply) if reply.class == ReplyClass::Lame => {
            ("an empty reply without recursion".to_owned(), true)
        }
        Received::Reply(reply) => (reply.rcode.to_string(), true),
        Received::Truncated(_) => ("truncated".to_owned(), true),
        Received::Malformed { .. } => ("malformed".to_owned(), false),
    };
    trace.attempt_ended(now, serial, &outcome, is_final);
}

#[cold]
pub fn note_fault(trace: &Trace, now: Instant, serial: u32, fault: &Fault) {
    let why = match fault {
        Fault::Stale => "the upstream closed the connection",
        Fault::Failed(why) => why,
    };
    trace.attempt_ended(now, serial, why, true);
}
