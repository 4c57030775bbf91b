//! A turn: the period in which an exchange waits for one upstream, and retransmits to it.

use std::sync::Arc;
use std::time::Instant;

use crate::dns::wire::Protocol;
use crate::upstream::forwarder::question::Form;
use crate::upstream::route::backup::Backup;

pub struct Turn {
    pub member: usize,
    pub phase: Phase,
    /// 1 for an upstream's first turn.
    pub number: u8,
    /// When the first attempt was sent, or is due to be.
    pub started: Instant,
    pub deadline: Instant,
    pub last_sent: Instant,
    /// The upstream's total reply count at `last_sent`. If it changes, the upstream is alive.
    pub replies_before: u32,
    pub first_protocol: Protocol,
    /// The protocol and EDNS form for retransmissions.
    pub mode: SendMode,
    pub tried: SendModes,
    pub repeats: u8,
    /// Allows one more repeat, whatever the count so far and the upstream's health.
    pub has_extra_repeat: bool,
    pub tcp: Tcp,
    pub has_replied: bool,
    pub is_looping: bool,
    /// The upstream is silent or down, and is asked only to see whether it has recovered.
    pub is_trial: bool,
    pub backup: Option<Arc<Backup>>,
}

/// The diagram is in the parent module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Overdue,
    /// One attempt got an error reply, but another may still get the answer.
    Failing,
    /// Only malformed packets have come, and nothing else is worth waiting for. A valid reply has
    /// one more round trip, from `last_sent`, to arrive.
    Malformed,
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

/// The protocol and EDNS form of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendMode {
    pub protocol: Protocol,
    pub form: Form,
}

#[derive(Clone, Copy, Default)]
pub struct SendModes(u8);

impl SendModes {
    pub fn has(self, mode: SendMode) -> bool {
        self.0 & Self::bit(mode) != 0
    }

    pub fn has_any_over(self, protocol: Protocol) -> bool {
        self.0 >> (4 * protocol as u8) & 0xf != 0
    }

    fn bit(mode: SendMode) -> u8 {
        1 << (4 * mode.protocol as u8 + mode.form as u8)
    }
}

impl Turn {
    pub fn is_open(&self) -> bool {
        match self.phase {
            Phase::Waiting | Phase::Overdue | Phase::Failing | Phase::Malformed => true,
            Phase::TimedOut | Phase::Unreachable | Phase::Replied => false,
        }
    }

    pub fn note_sent(&mut self, mode: SendMode, at: Instant) {
        self.tried.0 |= SendModes::bit(mode);
        self.last_sent = at;
    }
}
