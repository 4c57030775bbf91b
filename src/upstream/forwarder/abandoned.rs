//! Ending a loop that outlives its exchange and that no probe proves.
//!
//! A query that loops back after its exchange has ended has nothing to coalesce with, and would
//! start a new exchange for ever. So an upstream that leaves a question unanswered several times in
//! a row is not sent that question for a while, as RFC 9520 asks for repeated failures.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::upstream::route::{Members, Route};

/// After this many abandoned exchanges the question is held until the upstream replies to anything,
/// since it may only have been down. After one more, the hold lasts until it expires.
const HOLD_THRESHOLD: u8 = 2;
/// A stub resolver's timeout, and so the longest that a query may take to loop back.
const ENTRY_TTL: Duration = Duration::from_secs(5);
/// A question whose slot is taken by another is not tracked until that entry expires.
const SLOTS: u64 = 16_384;

/// How a question is kept from upstreams that have been leaving it unanswered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hold {
    #[default]
    None,
    /// Another upstream has been answering the question, so these go last.
    AskLast(Members),
    DoNotAsk(Members),
}

impl Hold {
    pub fn members(self) -> Members {
        match self {
            Self::None => Members::NONE,
            Self::AskLast(members) | Self::DoNotAsk(members) => members,
        }
    }
}

/// What is remembered about a question as its exchange begins.
#[derive(Clone, Copy, Default)]
pub struct History {
    abandoned_count: u8,
    pub hold: Hold,
}

/// How an exchange ended.
pub struct ExchangeOutcome {
    /// The upstreams that had not replied.
    pub abandoned: Members,
    pub was_answered: bool,
    /// Whether there was any sign of a loop: a duplicate of the query, or a verdict.
    pub is_suspect: bool,
}

/// Shared by all workers.
#[derive(Default)]
pub struct AbandonedAttempts {
    /// Lets an exchange skip the lock while the table is empty, as it usually is.
    has_any: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    slots: HashMap<u64, AbandonedQuestion>,
    last_expiry: Option<Instant>,
}

#[derive(Clone, Copy)]
struct AbandonedQuestion {
    question: u64,
    abandoned: Members,
    was_answered: bool,
    abandoned_count: u8,
    /// The sum of the abandoned upstreams' counts of replies.
    replies: u32,
    expires: Instant,
}

impl AbandonedAttempts {
    pub fn recall(&self, now: Instant, question: u64, route: &Route) -> History {
        if !self.has_any.load(Relaxed) {
            return History::default();
        }
        let mut table = self.table.lock();
        if table.last_expiry.is_none_or(|expiry| expiry <= now) {
            *table = Table::default();
            self.has_any.store(false, Relaxed);
        }
        let record = table.slots.get(&(question % SLOTS));
        let Some(record) = record.filter(|it| it.question == question && it.expires > now) else {
            return History::default();
        };
        let is_held = record.abandoned_count > HOLD_THRESHOLD
            || record.abandoned_count == HOLD_THRESHOLD
                && record.replies == replies(route, record.abandoned);
        let hold = match (is_held, record.was_answered) {
            (false, _) => Hold::None,
            (true, true) => Hold::AskLast(record.abandoned),
            (true, false) => Hold::DoNotAsk(record.abandoned),
        };
        History { abandoned_count: record.abandoned_count, hold }
    }

    /// Records the end of an exchange. Returns whether the question is now held.
    pub fn note(
        &self,
        now: Instant,
        question: u64,
        route: &Route,
        history: History,
        outcome: ExchangeOutcome,
    ) -> bool {
        // One client that asks again after each timeout is no loop, and must not be kept waiting.
        let counts = !outcome.abandoned.is_empty() && (outcome.was_answered || outcome.is_suspect);
        if !counts && (history.abandoned_count == 0 || history.hold != Hold::None) {
            return false;
        }
        let (table, slot) = (&mut *self.table.lock(), question % SLOTS);
        let is_collision = |it: &AbandonedQuestion| it.question != question && it.expires > now;
        if table.slots.get(&slot).is_some_and(is_collision) {
            return false;
        }
        if !counts {
            table.slots.remove(&slot);
            return false;
        }
        // Several upstreams may loop in turn, so keep skipping the ones already skipped.
        let abandoned = outcome.abandoned.or(history.hold.members());
        let record = AbandonedQuestion {
            question,
            abandoned,
            was_answered: outcome.was_answered,
            abandoned_count: history.abandoned_count.saturating_add(1),
            replies: replies(route, abandoned),
            expires: now + ENTRY_TTL,
        };
        table.slots.insert(slot, record);
        table.last_expiry = Some(record.expires);
        self.has_any.store(true, Relaxed);
        record.abandoned_count >= HOLD_THRESHOLD
    }
}

fn replies(route: &Route, members: Members) -> u32 {
    let members = members.iter().filter_map(|index| route.members.get(index));
    members.map(|member| member.upstream.health.replies()).fold(0, u32::wrapping_add)
}
