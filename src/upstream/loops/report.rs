//! The log entries and metrics of loops.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Explanation;
use super::prober::MAX_VERDICTS;
use crate::support::log;
use crate::support::rate::Rate;
use crate::upstream::metrics::{LOOPING, LOOPS_DETECTED};
use crate::upstream::route::Seat;
use crate::upstream::route::verdicts::{Extent, Verdict};

/// How many healed loops narrower than their zone keep their series. Clients choose those names.
const MAX_RETIRED_LABELS: usize = 64;
const OVERFLOW_INTERVAL: Duration = Duration::from_secs(600);

pub struct Reporter {
    retired: VecDeque<[String; 2]>,
    overflows: Rate,
}

impl Default for Reporter {
    fn default() -> Self {
        Self { retired: VecDeque::new(), overflows: Rate::new(OVERFLOW_INTERVAL, 1) }
    }
}

impl Reporter {
    pub fn began(&mut self, seat: &Seat, verdict: &Verdict) {
        let member = seat.member();
        let Explanation { cause, cure, command, .. } = Explanation::of(&member.upstream, verdict);
        log::warning!(
            "plugin/loop: forwarding loop: upstream {} ({}) sends {} back: a probe returned from {}. \
             Likely cause: {cause}. Fix: {cure}: {command}",
            member.upstream,
            member.source,
            Queries(&verdict.extent),
            verdict.returned_from,
        );
        let labels = labels(seat, verdict);
        let values = labels.each_ref().map(String::as_str);
        LOOPS_DETECTED.with(&values).inc();
        // The series of a whole zone exists as long as its route does.
        if verdict.extent.suffix != seat.route.zone {
            let (loops, suffix) = (Arc::downgrade(&member.loops), verdict.extent.suffix.clone());
            LOOPING.with(&values).follow(move || {
                Some(u8::from(loops.upgrade()?.any(|extent| extent.suffix == suffix)).into())
            });
            self.retired.retain(|retired| *retired != labels);
        }
    }

    /// `how` completes "upstream X …".
    pub fn ended(&mut self, seat: &Seat, verdict: &Verdict, how: &str) {
        let member = seat.member();
        let (upstream, source, queries) =
            (&member.upstream, &member.source, Queries(&verdict.extent));
        log::info!("plugin/loop: upstream {upstream} ({source}) {how} for {queries}");
        self.retire(seat, verdict);
    }

    pub fn retire(&mut self, seat: &Seat, verdict: &Verdict) {
        if verdict.extent.suffix != seat.route.zone {
            self.retired.push_back(labels(seat, verdict));
        }
        if self.retired.len() > MAX_RETIRED_LABELS
            && let Some([zone, to]) = self.retired.pop_front()
        {
            LOOPING.remove(&[&zone, &to]);
            LOOPS_DETECTED.remove(&[&zone, &to]);
        }
    }

    pub fn overflowed(&mut self, now: Instant, seat: &Seat) {
        if self.overflows.take(now) {
            log::warning!(
                "plugin/loop: upstream {} loops for more than {MAX_VERDICTS} separate zones; the \
                 rest are not recorded, and their queries wait for the timeout",
                seat.upstream(),
            );
        }
    }
}

fn labels(seat: &Seat, verdict: &Verdict) -> [String; 2] {
    [verdict.extent.suffix.to_string(), seat.upstream().meters.to().to_owned()]
}

struct Queries<'a>(&'a Extent);

impl fmt::Display for Queries<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.only_type.iter().try_for_each(|qtype| write!(f, "type {qtype} in "))?;
        write!(f, "zone \"{}\"", self.0.suffix)
    }
}
