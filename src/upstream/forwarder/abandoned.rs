//! Ending a loop that outlives its exchange and that no probe proves.
//!
//! A query that comes back after its exchange has ended finds nothing to join, and starts the same
//! exchange again, for ever. So an upstream that has left one question unanswered several times in a
//! row is not given it for a while, as RFC 9520 asks of any failure that repeats.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::upstream::route::{Members, Route};

/// After so many exchanges the question is held, but any reply from the upstream ends that: it may
/// just have been away. After one more, only time does.
const ROUNDS_TO_HOLD: u8 = 2;
/// As long as a stub resolver waits, and so may take to hand a query back.
const MEMORY: Duration = Duration::from_secs(5);
/// Questions that share a slot are dealt with one after the other.
const SLOTS: u64 = 16_384;

/// How a question is kept from upstreams that have been leaving it unanswered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hold {
    #[default]
    None,
    /// Another upstream has been answering it.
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
    rounds: u8,
    pub hold: Hold,
}

/// How an exchange ended.
pub struct Round {
    /// The upstreams that still had the query.
    pub abandoned: Members,
    pub was_answered: bool,
    /// Whether there was any sign of a loop: a duplicate of the query, or a verdict.
    pub is_suspect: bool,
}

/// Shared by all workers.
#[derive(Default)]
pub struct AbandonedAttempts {
    /// Spares the usual exchange the lock.
    has_any: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    slots: HashMap<u64, Record>,
    last_expiry: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Record {
    question: u64,
    abandoned: Members,
    was_answered: bool,
    rounds: u8,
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
        let is_held = record.rounds > ROUNDS_TO_HOLD
            || record.rounds == ROUNDS_TO_HOLD
                && record.replies == replies(route, record.abandoned);
        let hold = match (is_held, record.was_answered) {
            (false, _) => Hold::None,
            (true, true) => Hold::AskLast(record.abandoned),
            (true, false) => Hold::DoNotAsk(record.abandoned),
        };
        History { rounds: record.rounds, hold }
    }

    /// Notes the end of an exchange. Says whether the question is now held.
    pub fn note(
        &self,
        now: Instant,
        question: u64,
        route: &Route,
        history: History,
        round: Round,
    ) -> bool {
        // One client that asks again after each timeout is no loop, and must not be kept waiting.
        let counts = !round.abandoned.is_empty() && (round.was_answered || round.is_suspect);
        if !counts && (history.rounds == 0 || history.hold != Hold::None) {
            return false;
        }
        let (table, slot) = (&mut *self.table.lock(), question % SLOTS);
        let is_others = |it: &Record| it.question != question && it.expires > now;
        if table.slots.get(&slot).is_some_and(is_others) {
            return false;
        }
        if !counts {
            table.slots.remove(&slot);
            return false;
        }
        // Several upstreams may loop in turn, so keep skipping the ones already skipped.
        let abandoned = round.abandoned.or(history.hold.members());
        let record = Record {
            question,
            abandoned,
            was_answered: round.was_answered,
            rounds: history.rounds.saturating_add(1),
            replies: replies(route, abandoned),
            expires: now + MEMORY,
        };
        table.slots.insert(slot, record);
        table.last_expiry = Some(record.expires);
        self.has_any.store(true, Relaxed);
        record.rounds >= ROUNDS_TO_HOLD
    }
}

fn replies(route: &Route, members: Members) -> u32 {
    let members = members.iter().filter_map(|index| route.members.get(index));
    members.map(|member| member.upstream.health.replies()).fold(0, u32::wrapping_add)
}
