//! One question on its way upstream: who waits for it, what is in flight, and what has come back.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::admission::Share;
use super::choice::Order;
use super::ghosts::History;
use super::network::Lane;
use super::question::{Asker, ForwardError, Question};
use crate::upstream::health::Standing;
use crate::upstream::monitor::Nonce;
use crate::upstream::permits::Permit;
use crate::upstream::route::{Member, Members};
use crate::wire::Protocol;

pub struct Exchange<W, F> {
    pub question: Question,
    pub purpose: Purpose,
    /// Its place under `max_concurrent`.
    pub permit: Option<Permit>,
    pub protocol: Protocol,
    pub started: Instant,
    /// How long each attempt may take.
    pub timeout: Duration,
    pub waiters: SmallVec<[Waiter<W>; 1]>,
    pub attempts: SmallVec<[Attempt<F>; 1]>,
    pub progress: Progress,
    /// The best reply so far, while a better one may still come.
    pub held: Option<Held>,
    pub last_error: Option<ForwardError>,
    pub duplicates: Option<Duplicates>,
    /// No waiter gives up before this.
    pub first_to_give_up: Option<Instant>,
    /// When its timer is set for.
    pub alarm: Option<Instant>,
}

pub enum Purpose {
    /// To get clients an answer from whichever upstream can give one.
    Resolve { hash: u64, history: History },
    /// To pass on another resolver's probe.
    Relay,
    /// A probe or health check of our own.
    Errand(Nonce),
}

pub struct Waiter<W> {
    pub asker: Asker,
    pub share: Share,
    /// Whether it found the exchange under way. If so, the query that was sent is not its own.
    pub joined: bool,
    pub token: W,
}

/// What has been tried.
#[derive(Default)]
pub struct Progress {
    pub order: Order,
    /// Asked in this pass through the order.
    pub tried: Members,
    /// Not to be asked again: they have replied, or have had their turn as a last resort.
    pub spent: Members,
    pub unreachable: Members,
    pub attempts: u32,
    pub started_over: bool,
    pub repeated: bool,
    /// Only upstreams that loop are left, so a duplicate from a known source is an echo.
    pub stranded: bool,
    pub echoed: bool,
}

pub struct Attempt<F> {
    pub serial: u32,
    pub member: usize,
    pub kind: Kind,
    pub protocol: Protocol,
    pub lane: Lane,
    /// `None` while it waits for its turn under `max_qps`.
    pub flight: Option<F>,
    pub departure: Instant,
    /// When to stop counting on it. `None` once that has passed.
    pub overdue_at: Option<Instant>,
    pub deadline: Instant,
    /// Whether the next upstream waits until this is overdue.
    pub awaited: bool,
    /// Whether its upstream is known to loop for this question.
    pub looping: bool,
    /// [`crate::upstream::health::Health::replies`] at departure.
    pub replies_before: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Regular,
    /// The same upstream again, while the first attempt is still pending.
    Repeat,
    /// Over TCP, for the whole of a truncated reply.
    Refetch,
}

pub struct Held {
    pub reply: Vec<u8>,
    pub worth: Worth,
    pub rank: usize,
}

/// How much a reply that is not passed on at once is worth keeping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// Its code is one to fail over on.
    Failover,
    Truncated,
    /// This and a denial stand, unless an earlier upstream that is still pending says otherwise.
    Error,
    Denial,
}

/// A client has asked a question that is already pending, which is what a loop looks like.
pub struct Duplicates {
    pub latest_from: std::net::IpAddr,
    pub suspect_at: Instant,
}

impl<W, F> Exchange<W, F> {
    pub fn new(question: Question, purpose: Purpose, protocol: Protocol, now: Instant) -> Self {
        Self {
            timeout: question.route.options.read_timeout,
            question,
            purpose,
            permit: None,
            protocol,
            started: now,
            waiters: SmallVec::new(),
            attempts: SmallVec::new(),
            progress: Progress::default(),
            held: None,
            last_error: None,
            duplicates: None,
            first_to_give_up: None,
            alarm: None,
        }
    }

    pub fn resolves(&self) -> bool {
        matches!(self.purpose, Purpose::Resolve { .. })
    }

    pub fn member(&self, index: usize) -> &Member {
        &self.question.route.members[index]
    }

    pub fn add_waiter(&mut self, waiter: Waiter<W>) {
        self.first_to_give_up = earliest([self.first_to_give_up, waiter.asker.gives_up]);
        self.waiters.push(waiter);
    }

    /// Keeps a reply if it beats the one held. Among equals, failover returns the last, and
    /// otherwise the earlier upstream wins.
    pub fn hold(&mut self, reply: &[u8], worth: Worth, member: usize) {
        let rank = self.progress.order.rank(member);
        let is_better = self.held.as_ref().is_none_or(|held| {
            worth > held.worth || worth == held.worth && (worth < Worth::Error || rank < held.rank)
        });
        if is_better {
            self.held = Some(Held { reply: reply.to_vec(), worth, rank });
        }
    }

    /// Whether an upstream ahead of `rank` has the query, and may yet answer it.
    pub fn awaits_one_before(&self, rank: usize) -> bool {
        self.attempts.iter().any(|attempt| {
            !attempt.looping
                && self.progress.order.rank(attempt.member) < rank
                && self.member(attempt.member).upstream.health.standing() < Standing::Failing
        })
    }

    /// Whether a duplicate from this asker is our own query, back from a last resort.
    pub fn is_echo(&self, asker: &Asker) -> bool {
        let echoes =
            |attempt: &Attempt<F>| self.member(attempt.member).loops.echoes_from(asker.peer.ip());
        self.progress.stranded && !asker.background && self.attempts.iter().any(echoes)
    }

    /// The error for a question that comes back from `member`.
    pub fn loop_error(&self, member: usize) -> ForwardError {
        ForwardError::Loop(self.member(member).upstream.to_string().into())
    }

    /// When something is next due.
    pub fn next_event(&self) -> Option<Instant> {
        let attempts = self.attempts.iter().map(|attempt| match attempt.flight {
            None => Some(attempt.departure),
            Some(_) => earliest([attempt.overdue_at, Some(attempt.deadline)]),
        });
        let suspicion = self.duplicates.as_ref().map(|duplicates| duplicates.suspect_at);
        earliest(attempts.chain([suspicion, self.first_to_give_up]))
    }
}

pub fn earliest(times: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    times.into_iter().flatten().min()
}
