//! The log entries and metrics of loops.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Explanation;
use super::prober::MAX_VERDICTS;
use crate::support::log;
use crate::support::rate::RateLimiter;
use crate::upstream::metrics::{LOOPING, LOOPS_DETECTED};
use crate::upstream::route::MemberRef;
use crate::upstream::route::verdicts::{LoopScope, Verdict};

/// How many healed loops narrower than their zone keep their series. Clients choose those names.
const MAX_RETIRED_LABELS: usize = 64;
const OVERFLOW_INTERVAL: Duration = Duration::from_secs(600);

pub struct Reporter {
    retired: VecDeque<[String; 2]>,
    overflows: RateLimiter,
}

impl Default for Reporter {
    fn default() -> Self {
        Self { retired: VecDeque::new(), overflows: RateLimiter::new(OVERFLOW_INTERVAL, 1) }
    }
}

impl Reporter {
    pub fn began(&mut self, member_ref: &MemberRef, verdict: &Verdict) {
        let member = member_ref.member();
        let Explanation { cause, fix, command, .. } = Explanation::of(&member.upstream, verdict);
        log::warning!(
            "plugin/loop: forwarding loop: upstream {} ({}) sends {} back: a probe returned from {}. \
             Likely cause: {cause}. Fix: {fix}: {command}",
            member.upstream,
            member.source,
            queries(&verdict.scope),
            verdict.returned_from,
        );
        let labels = labels(member_ref, verdict);
        let values = labels.each_ref().map(String::as_str);
        LOOPS_DETECTED.with(&member_ref.upstream().metrics.registry, &values).inc();
        // The series of a whole zone exists as long as its route does.
        if verdict.scope.suffix != member_ref.route.zone {
            let (loops, suffix) = (Arc::downgrade(&member.loops), verdict.scope.suffix.clone());
            LOOPING.with(&member_ref.upstream().metrics.registry, &values).follow(move || {
                Some(u8::from(loops.upgrade()?.any(|scope| scope.suffix == suffix)).into())
            });
            self.retired.retain(|retired| *retired != labels);
        }
    }

    /// `how` completes "upstream X …".
    pub fn ended(&mut self, member_ref: &MemberRef, verdict: &Verdict, how: &str) {
        let member = member_ref.member();
        let (upstream, source, queries) =
            (&member.upstream, &member.source, queries(&verdict.scope));
        log::info!("plugin/loop: upstream {upstream} ({source}) {how} for {queries}");
        self.retire(member_ref, verdict);
    }

    pub fn retire(&mut self, member_ref: &MemberRef, verdict: &Verdict) {
        if verdict.scope.suffix != member_ref.route.zone {
            self.retired.push_back(labels(member_ref, verdict));
        }
        if self.retired.len() > MAX_RETIRED_LABELS
            && let Some([zone, to]) = self.retired.pop_front()
        {
            LOOPING.remove(&member_ref.upstream().metrics.registry, &[&zone, &to]);
            LOOPS_DETECTED.remove(&member_ref.upstream().metrics.registry, &[&zone, &to]);
        }
    }

    pub fn overflowed(&mut self, now: Instant, member_ref: &MemberRef) {
        if self.overflows.take(now) {
            log::warning!(
                "plugin/loop: upstream {} loops for more than {MAX_VERDICTS} separate zones; the \
                 rest are not recorded, and their queries wait for the timeout",
                member_ref.upstream(),
            );
        }
    }
}

fn labels(member_ref: &MemberRef, verdict: &Verdict) -> [String; 2] {
    [verdict.scope.suffix.to_string(), member_ref.upstream().metrics.to().to_owned()]
}

fn queries(scope: &LoopScope) -> String {
    let qtype = scope.only_type.map(|qtype| format!("type {qtype} in ")).unwrap_or_default();
    format!("{qtype}zone \"{}\"", scope.suffix)
}
