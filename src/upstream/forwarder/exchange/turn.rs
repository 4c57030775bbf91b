//! One upstream's time with the question.

use std::sync::Arc;
use std::time::Instant;

use crate::dns::wire::Protocol;
use crate::upstream::forwarder::question::Form;
use crate::upstream::route::stand_in::StandIn;

pub struct Turn {
    pub member: usize,
    pub phase: Phase,
    /// 1 for an upstream's first turn.
    pub number: u8,
    /// When its first attempt left, or is to leave.
    pub started: Instant,
    pub deadline: Instant,
    pub last_sent: Instant,
    /// The upstream's count of replies, to anything, when the query or its latest repeat left.
    pub replies_before: u32,
    pub first_protocol: Protocol,
    /// How the question is repeated.
    pub way: Way,
    pub tried: Ways,
    pub repeats: u8,
    /// One more repeat is due, whatever the count and the upstream's health.
    pub owes_repeat: bool,
    pub tcp: Tcp,
    pub has_replied: bool,
    pub is_looping: bool,
    /// The upstream is silent or down, and was sent the question only to see whether it is back.
    pub is_trial: bool,
    pub stand_in: Option<Arc<StandIn>>,
}

/// The diagram is in the parent module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Overdue,
    /// One attempt has drawn an error, and another may still draw the answer.
    Failing,
    /// It has sent only imperfect packets, and no other way to ask is worth a wait. The true reply
    /// gets one more delay, from `last_sent`.
    Garbled,
    TimedOut,
    Unreachable,
    Replied,
}

/// What is known of TCP to an upstream that was, or could be, asked over UDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tcp {
    Optional,
    /// The reply does not fit in a datagram.
    Needed,
    Failed,
}

/// How an attempt travels, and what it carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    pub protocol: Protocol,
    pub form: Form,
}

#[derive(Clone, Copy, Default)]
pub struct Ways(u8);

impl Ways {
    pub fn add(&mut self, way: Way) {
        self.0 |= Self::bit(way);
    }

    pub fn has(self, way: Way) -> bool {
        self.0 & Self::bit(way) != 0
    }

    pub fn has_any_over(self, protocol: Protocol) -> bool {
        self.0 >> (4 * protocol as u8) & 0xf != 0
    }

    fn bit(way: Way) -> u8 {
        1 << (4 * way.protocol as u8 + way.form as u8)
    }
}

impl Turn {
    pub fn is_open(&self) -> bool {
        match self.phase {
            Phase::Waiting | Phase::Overdue | Phase::Failing | Phase::Garbled => true,
            Phase::TimedOut | Phase::Unreachable | Phase::Replied => false,
        }
    }

    pub fn note_sent(&mut self, way: Way, at: Instant) {
        self.tried.add(way);
        self.last_sent = at;
    }
}
