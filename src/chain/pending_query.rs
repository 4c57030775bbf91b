//! A query that needs more than one pass down and up its chain.
//!
//! Its state is plain data, a stack with a frame for each subquery, so it can wait in the
//! forwarder's table and continue on any worker, without a task.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::{SmallVec, smallvec};

use super::listener::{Listener, conclude};
use super::tracing::Tracer;
use super::{Client, Failure, Outcome, Request, Resume, Step};
use crate::dns::wire::{
    ExtendedError, Message, Query, Rcode, RecordType, Reply, ReplyKind, header,
};
use crate::trace::Trace;
use crate::upstream::{Answer, Backup, Provenance, QuerySource, Question, UpstreamReply, is_probe};

/// Rewrites and aliases can lead in a circle, or fan out.
const MAX_DEPTH: usize = 16;
const MAX_SUBQUERIES: u8 = 128;

/// Nearly every query fits, and so needs no allocation of its own.
type QueryBytes = SmallVec<[u8; 96]>;

#[expect(clippy::large_enum_variant, reason = "boxing would cost each miss an allocation")]
pub enum ChainResult {
    /// The reply buffer holds the reply, ready to send.
    Reply,
    Silence,
    Waiting(Waiting),
}

/// A question for the forwarder, and what to resume with its answer.
pub struct Waiting {
    pub question: Question,
    pub query_source: QuerySource,
    pub pending_query: PendingQuery,
}

pub struct PendingQuery(Box<State>);

struct State {
    listener: Arc<Listener>,
    client: Client,
    /// Never empty. The first is the client's own query.
    frames: SmallVec<[Frame; 1]>,
    subqueries: u8,
    /// Whether it is a fork, whose reply goes to no client.
    background: bool,
    trace: Option<Trace>,
}

struct Frame {
    handler: usize,
    /// Known to parse.
    query: QueryBytes,
    key_hash: u64,
    /// The plugins that have passed the query on. The one at `passed.end` has it now.
    passed: Range<usize>,
    /// What that plugin does when its subquery or forwarding ends.
    then: Option<Resume>,
    deadline: Option<Instant>,
    provenance: Provenance,
}

enum Move {
    Down,
    Act(Step),
    Receive(Answer),
    /// The current plugin's subquery or forwarding has ended.
    Resume(Outcome),
    Up(Outcome),
}

impl Frame {
    #[inline]
    fn new(handler: usize, query: &Query<'_>, passed: Range<usize>) -> Self {
        Self {
            handler,
            query: QueryBytes::from_slice(query.bytes()),
            key_hash: query.key_hash(),
            passed,
            then: None,
            deadline: None,
            provenance: Provenance::default(),
        }
    }
}

impl PendingQuery {
    pub(super) fn new(
        listener: Arc<Listener>,
        client: Client,
        handler: usize,
        query: &Query<'_>,
        passed: Range<usize>,
    ) -> Self {
        let timeout = listener.handlers[handler].block.options.timeout;
        let deadline = timeout.map(|timeout| client.received + timeout);
        let frames = SmallVec::from_buf([Frame { deadline, ..Frame::new(handler, query, passed) }]);
        Self(Box::new(State {
            listener,
            client,
            frames,
            subqueries: 0,
            background: false,
            trace: None,
        }))
    }

    pub(super) fn with_trace(mut self, trace: Trace) -> Self {
        self.0.trace = Some(trace);
        self
    }

    pub fn waited(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.0.client.received)
    }

    /// The query or subquery that it waits for.
    pub fn current_query(&self) -> Option<Query<'_>> {
        Query::parse(&self.0.frames.last()?.query).ok()
    }

    /// Starts a fork, or a traced query.
    pub fn start(self, reply: &mut Vec<u8>, forks: &mut Vec<Self>) -> ChainResult {
        self.run(Move::Down, reply, forks)
    }

    /// Continues with the forwarder's answer.
    pub fn resume(
        mut self,
        now: Instant,
        answer: Answer,
        reply: &mut Vec<u8>,
        forks: &mut Vec<Self>,
    ) -> ChainResult {
        self.0.client.clock = Some(now);
        self.run(Move::Receive(answer), reply, forks)
    }

    pub(super) fn act(self, step: Step, reply: &mut Vec<u8>, forks: &mut Vec<Self>) -> ChainResult {
        self.run(Move::Act(step), reply, forks)
    }

    fn run(mut self, mut next: Move, reply: &mut Vec<u8>, forks: &mut Vec<Self>) -> ChainResult {
        loop {
            let State { listener, client, frames, subqueries, background, trace } = &mut *self.0;
            let depth = frames.len();
            let Some((frame, outer)) = frames.split_last_mut() else { return ChainResult::Silence };
            let Ok(mut query) = Query::parse(&frame.query) else { return ChainResult::Silence };
            let handler = &listener.handlers[frame.handler];
            handler.block.limit_size(&mut query);
            query.restore_key_hash(frame.key_hash);
            let block = &handler.block;
            let entered = outer.iter().rfind(|it| frame.passed.start > 0 && it.passed.start == 0);
            let original = entered.map(|it| &it.query[..]);
            let request =
                Request { original, trace: trace.as_ref(), ..handler.request(&query, client) };
            let tracer = request.trace.map(|trace| Tracer { trace, block });
            let position = frame.passed.end;

            // Moves that stay within this frame follow one another without parsing it again.
            if let Move::Receive(answer) = next {
                if let Some(tracer) = tracer {
                    tracer.received(position, &request, &answer);
                }
                let outcome = match answer {
                    Ok(UpstreamReply { bytes, provenance }) => {
                        frame.provenance.merge(provenance);
                        reply.clear();
                        reply.extend_from_slice(&bytes);
                        if query.is_signed() {
                            header::set_id(reply, query.id())
                        } else {
                            query.adopt(reply)
                        }
                        Outcome::Answered
                    }
                    Err(error) => block.fail(&query, Failure::of_forwarding(&error, &query), reply),
                };
                next = Move::Resume(outcome);
            }
            if let Move::Resume(outcome) = next {
                next = match frame.then.take() {
                    Some(then) => Move::Act(match tracer {
                        Some(tracer) => tracer.resume(position, then, &request, outcome, reply),
                        None => then(&request, outcome, reply),
                    }),
                    None => Move::Up(outcome),
                };
            }

            next = match next {
                Move::Down => {
                    let (position, step) = match tracer {
                        Some(tracer) => tracer.descend(position, &request, reply),
                        None => block.descend(position, &request, reply),
                    };
                    frame.passed.end = position;
                    Move::Act(step)
                }
                Move::Up(mut outcome) => {
                    let provenance = std::mem::take(&mut frame.provenance);
                    let request = Request { provenance: Some(&provenance), ..request };
                    let passed = frame.passed.clone();
                    match tracer {
                        Some(tracer) => tracer.ascend(passed, &request, &mut outcome, reply),
                        None => block.ascend(passed, &request, &mut outcome, reply),
                    }
                    match depth {
                        1 if *background => return ChainResult::Silence,
                        1 => {
                            if let Some(backup) = &provenance.backup {
                                limit_ttls(backup, &query, reply);
                            }
                            return conclude(&request, &outcome, reply);
                        }
                        _ => frames.pop(),
                    };
                    frames[depth - 2].provenance.merge(provenance);
                    Move::Resume(outcome)
                }
                Move::Act(Step::Next) => {
                    frame.passed.end += 1;
                    Move::Down
                }
                Move::Act(Step::NextWithin(timeout)) => {
                    let limit = client.received + timeout;
                    frame.deadline = Some(frame.deadline.map_or(limit, |sooner| sooner.min(limit)));
                    Move::Act(Step::Next)
                }
                Move::Act(Step::Fork(step)) => {
                    let frame = Frame::new(frame.handler, &query, position..position + 1);
                    forks.push(Self(Box::new(State {
                        listener: listener.clone(),
                        client: *client,
                        frames: smallvec![frame],
                        subqueries: 0,
                        background: true,
                        trace: None,
                    })));
                    Move::Act(*step)
                }
                Move::Act(Step::Relay(provenance)) => {
                    frame.provenance.merge(provenance);
                    Move::Up(Outcome::Answered)
                }
                Move::Act(Step::Reply) => Move::Up(Outcome::Answered),
                Move::Act(Step::Drop) => Move::Up(Outcome::Dropped),
                Move::Act(Step::Fail(failure)) => Move::Up(block.fail(&query, failure, reply)),
                Move::Act(Step::Forward { route, then }) => {
                    frame.then = then;
                    let mut question = Question::new(route, &query, block.cache.is_some());
                    question.trace = trace.clone();
                    question.tap = block.tap.as_ref().map(|tap| tap(&request));
                    if listener.has_views && is_probe(query.name()) {
                        question.other_views =
                            listener.stanzas_of_other_views(&query, frame.handler);
                    }
                    let query_source = QuerySource {
                        peer: client.peer,
                        local: client.local,
                        protocol: client.protocol,
                        deadline: frames.iter().filter_map(|frame| frame.deadline).min(),
                        background: *background,
                    };
                    return ChainResult::Waiting(Waiting {
                        question,
                        query_source,
                        pending_query: self,
                    });
                }
                Move::Act(Step::Descend { .. } | Step::Lookup { .. })
                    if depth >= MAX_DEPTH || *subqueries >= MAX_SUBQUERIES =>
                {
                    Move::Act(Step::servfail("too many nested lookups: do aliases form a circle?"))
                }
                Move::Act(Step::Descend { query, then }) => {
                    let handler = frame.handler;
                    self.enter(handler, &query, position + 1, then)
                }
                Move::Act(Step::Lookup { query, then }) => {
                    let then = after_lookup(then, block.clone());
                    match Query::parse(&query)
                        .map(|parsed| (listener.select(&parsed, client), parsed))
                    {
                        Ok((None, parsed)) => {
                            frame.then = Some(then);
                            Reply::new(reply, &parsed, Rcode::REFUSED);
                            Move::Resume(Outcome::Answered)
                        }
                        found => {
                            let handler = found
                                .ok()
                                .and_then(|(handler, _)| handler)
                                .unwrap_or(frame.handler);
                            self.enter(handler, &query, 0, then)
                        }
                    }
                }
                done @ (Move::Receive(_) | Move::Resume(_)) => done,
            };
        }
    }

    /// Starts a subquery at the plugin in position `first`.
    fn enter(&mut self, handler: usize, query: &[u8], first: usize, then: Resume) -> Move {
        let Ok(query) = Query::parse(query) else {
            return Move::Act(Step::servfail("a subquery is malformed"));
        };
        if let Some(frame) = self.0.frames.last_mut() {
            frame.then = Some(then);
        }
        self.0.frames.push(Frame::new(handler, &query, first..first));
        self.0.subqueries += 1;
        Move::Down
    }
}

/// A client's own cache must not keep a backup's reply for long after the earlier upstream is back.
fn limit_ttls(backup: &Backup, query: &Query<'_>, reply: &mut [u8]) {
    let Some(message) = Message::parse(reply).ok().filter(|it| !it.is_signed()) else { return };
    let most = backup.max_client_ttl(message.kind(query.qtype) == ReplyKind::Answer);
    let too_long: Vec<_> =
        message.records().filter(|it| it.rtype != RecordType::OPT && it.ttl > most).collect();
    too_long.iter().for_each(|record| record.set_ttl(reply, most));
}

/// A plugin that looks a name up goes on to write a reply of its own, which gets RA like any other,
/// and says so too if the lookup failed or was stale.
fn after_lookup(then: Resume, block: Arc<super::block::Block>) -> Resume {
    fn errors(reply: &[u8]) -> impl Iterator<Item = ExtendedError<'_>> {
        Message::parse(reply).into_iter().flat_map(|message| ExtendedError::all_in(&message))
    }
    Box::new(move |request, outcome, reply| {
        let looked_up = if errors(reply).next().is_some() { reply.clone() } else { Vec::new() };
        let step = then(request, outcome, reply);
        if matches!(step, Step::Reply) {
            block.offer_recursion(reply);
            for error in errors(&looked_up) {
                if !errors(reply).any(|present| present == error) {
                    error.add_to(request.query, reply);
                }
            }
        }
        step
    })
}
