//! One probe, and why it was sent.

use std::net::IpAddr;

use crate::dns::wire::{Name, Protocol, RecordType};
use crate::upstream::Id;
use crate::upstream::loops::active_loop::ActiveLoop;
use crate::upstream::route::verdicts::Verdict;

/// A probe may circle among replicas and miss us, which shows as SERVFAIL.
const RETRIES: u8 = 2;

#[derive(Clone)]
pub struct Probe {
    pub watch: Id,
    pub suffix: Name,
    pub qtype: RecordType,
    pub protocol: Protocol,
    pub purpose: Purpose,
    pub retries: u8,
    pub returned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Change,
    Routine,
    Suspicion(Option<IpAddr>),
    /// Tests whether the parent of this loop's suffix loops too.
    Parent(u32),
    /// Tests whether another query type loops too.
    OtherType(u32),
    Heal(u32),
}

impl Probe {
    pub fn new(
        watch: Id,
        suffix: Name,
        qtype: RecordType,
        protocol: Protocol,
        purpose: Purpose,
    ) -> Self {
        let is_repeated_anyway = matches!(purpose, Purpose::Routine | Purpose::Heal(_));
        let retries = if is_repeated_anyway { 0 } else { RETRIES };
        Self { watch, suffix, qtype, protocol, purpose, retries, returned: false }
    }

    /// A probe like the one that proved a loop.
    pub fn of_loop(watch: Id, active: &ActiveLoop, purpose: Purpose) -> Self {
        let Verdict { scope, protocol, .. } = &active.verdict;
        Self::new(watch, scope.suffix.clone(), active.proved_type, *protocol, purpose)
    }
}
