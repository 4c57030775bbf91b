//! One proved loop, from its verdict until it heals.
//!
//! Each second a round begins with one probe. If that does not come back, three more follow, because
//! a forwarder that picks its upstream at random hands back only some.

use std::time::{Duration, Instant};

use crate::dns::wire::RecordType;
use crate::upstream::route::verdicts::Verdict;

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
const FOLLOW_UPS: u8 = 3;
const CLEAN_ROUNDS_TO_HEAL: u8 = 3;
/// A verdict ends if no probe has returned for this long, even if the upstream only fails or is silent.
const UNPROVED_ROUNDS_TO_LAPSE: u8 = 10;

/// What became of a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeResult {
    /// It was answered, and not with SERVFAIL.
    Clean,
    /// SERVFAIL, which a probe also gets if it loops among other servers.
    Failed,
    Lost,
    Returned,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Wait,
    Probe(u8),
    Healed,
}

pub struct ActiveLoop {
    pub id: u32,
    pub verdict: Verdict,
    /// The type of the probe that proved it.
    pub proved_type: RecordType,
    pub announced: bool,
    next_round: Instant,
    round: Option<Round>,
    clean_rounds: u8,
    unproved_rounds: u8,
}

struct Round {
    in_flight: u8,
    followed_up: bool,
    result: ProbeResult,
}

impl ActiveLoop {
    pub fn new(id: u32, verdict: Verdict, proved_type: RecordType, now: Instant) -> Self {
        Self {
            id,
            verdict,
            proved_type,
            announced: false,
            next_round: now + ROUND_INTERVAL,
            round: None,
            clean_rounds: 0,
            unproved_rounds: 0,
        }
    }

    /// `None` while a round is under way.
    pub fn due(&self) -> Option<Instant> {
        self.round.is_none().then_some(self.next_round)
    }

    /// Says whether a round begins now, with one probe.
    pub fn begin_round(&mut self, now: Instant) -> bool {
        let is_due = self.due().is_some_and(|due| due <= now);
        if is_due {
            self.next_round = now + ROUND_INTERVAL;
            self.round =
                Some(Round { in_flight: 1, followed_up: false, result: ProbeResult::Clean });
        }
        is_due
    }

    /// A probe has returned after its round counted it as lost, which proves the loop again.
    pub fn note_late_return(&mut self) {
        self.unproved_rounds = 0;
    }

    pub fn probe_ended(&mut self, result: ProbeResult) -> Next {
        let Some(round) = &mut self.round else { return Next::Wait };
        round.result = round.result.max(result);
        round.in_flight -= 1;
        if round.in_flight > 0 {
            return Next::Wait;
        }
        if !round.followed_up && round.result < ProbeResult::Lost {
            (round.followed_up, round.in_flight) = (true, FOLLOW_UPS);
            return Next::Probe(FOLLOW_UPS);
        }
        (self.clean_rounds, self.unproved_rounds) = match round.result {
            ProbeResult::Returned => (0, 0),
            ProbeResult::Failed | ProbeResult::Lost => (0, self.unproved_rounds + 1),
            ProbeResult::Clean => (self.clean_rounds + 1, self.unproved_rounds + 1),
        };
        self.round = None;
        let is_over = self.clean_rounds >= CLEAN_ROUNDS_TO_HEAL
            || self.unproved_rounds >= UNPROVED_ROUNDS_TO_LAPSE;
        if is_over { Next::Healed } else { Next::Wait }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dns::wire::{Name, Protocol};
    use crate::upstream::route::verdicts::{Cause, LoopScope};

    /// The number of the round that heals a loop whose probes have these results in turn.
    fn heals_in_round(fates: &[ProbeResult]) -> Option<u32> {
        let since = Instant::now();
        let verdict = Verdict {
            scope: LoopScope { suffix: Name::root(), only_type: None },
            returned_from: ([127, 0, 0, 1], 1).into(),
            protocol: Protocol::Udp,
            cause: Cause::Forwarder,
            since,
        };
        let mut active = ActiveLoop::new(0, verdict, RecordType::A, since);
        let mut fates = fates.iter().cycle();
        (1..100).find(|&round| {
            assert!(active.begin_round(since + round * ROUND_INTERVAL));
            let mut next = Next::Wait;
            while active.due().is_none() {
                next = active.probe_ended(*fates.next().unwrap());
            }
            next == Next::Healed
        })
    }

    #[test]
    fn three_clean_rounds_heal() {
        assert_eq!(heals_in_round(&[ProbeResult::Clean]), Some(3));
    }

    #[test]
    fn a_loop_that_returns_only_some_probes_stands() {
        assert_eq!(
            heals_in_round(&[
                ProbeResult::Clean,
                ProbeResult::Clean,
                ProbeResult::Clean,
                ProbeResult::Returned
            ]),
            None
        );
        assert_eq!(heals_in_round(&[ProbeResult::Failed, ProbeResult::Returned]), None);
    }

    #[test]
    fn a_verdict_lapses_without_proof() {
        assert_eq!(heals_in_round(&[ProbeResult::Failed]), Some(10));
        assert_eq!(heals_in_round(&[ProbeResult::Lost]), Some(10));
    }
}
