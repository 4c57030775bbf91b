//! A connection that has a stream for each query, as HTTPS and QUIC do: its memory, its timeouts,
//! and the way from its streams to the chain.
//!
//! All of a connection runs in one task, so that an eviction frees everything at once, and the
//! table of streams changes only while [`Streams::run`] is being polled.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{oneshot, watch};

use super::Release;
use super::state::{ReplyPath, Worker, catch_panic};
use super::tcp::{CLOSING_GRACE, MAX_BACKLOG, ReplySlot};
use crate::chain::{Client, Listener, Timeouts};
use crate::dns::wire::Query;
use crate::server::connections::{Account, Tag, Use};
use crate::server::heap;
use crate::support::metrics::{Counter, Family};

/// A stream's future, and what the protocol's library keeps for it.
const BYTES_PER_STREAM: usize = 2 << 10;

#[derive(Clone)]
pub struct Streams(Rc<Shared>);

struct Shared {
    worker: Worker,
    listener: Arc<ArcSwap<Listener>>,
    timeouts: Timeouts,
    client: Client,
    account: Arc<Account>,
    table: RefCell<Table>,
}

struct Table {
    open: BTreeMap<Tag, Entry>,
    /// How many streams there have been.
    opened: Tag,
    /// When a stream last ended.
    last_activity: Instant,
}

struct Entry {
    bytes: usize,
    phase: Phase,
}

enum Phase {
    Reading {
        until: Instant,
    },
    /// Its query is whole, but may not run yet.
    Held,
    /// Its query runs once the client has read enough of the earlier replies.
    Queued(Vec<u8>, oneshot::Sender<Vec<u8>>),
    Resolving(oneshot::Sender<Vec<u8>>),
    Writing {
        until: Instant,
    },
}

/// What a client took too long to do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stall {
    Sending,
    Reading,
}

/// Whether a connection should wind down, without dropping what is under way.
#[derive(Clone, Copy)]
pub enum Stage {
    Open,
    Ending { since: Instant },
}

/// The futures that serve a connection's streams.
#[derive(Clone, Default)]
pub struct Tasks(Rc<RefCell<Vec<LocalBoxFuture<'static, ()>>>>);

impl Tasks {
    pub fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        self.0.borrow_mut().push(task);
    }
}

/// Drives a protocol. It is ready when the connection has ended.
pub type PollTransport<'a> = &'a mut dyn FnMut(&mut Context<'_>, Stage) -> Poll<()>;

impl Streams {
    pub fn new(
        worker: Worker,
        listener: Arc<ArcSwap<Listener>>,
        client: Client,
        account: Arc<Account>,
    ) -> Self {
        let timeouts = listener.load().timeouts;
        let table =
            Table { open: BTreeMap::new(), opened: 0, last_activity: Instant::now() }.into();
        Self(Rc::new(Shared { worker, listener, timeouts, client, account, table }))
    }

    pub fn timeouts(&self) -> Timeouts {
        self.0.timeouts
    }

    pub fn is_empty(&self) -> bool {
        self.0.table.borrow().open.is_empty()
    }

    /// Counts a response in a family whose labels are `server` and `status`.
    pub fn count(&self, family: &'static Family<Counter>, status: &str) {
        family.with(&self.0.worker.pool.metrics, &[&self.0.listener.load().label, status]).inc();
    }

    /// Notes a new stream, whose query must arrive within the `read` timeout.
    pub fn open(&self) -> Stream {
        let mut table = self.0.table.borrow_mut();
        table.opened += 1;
        let (tag, until) = (table.opened, Instant::now() + self.0.timeouts.read);
        table.open.insert(tag, Entry { bytes: 0, phase: Phase::Reading { until } });
        Stream { streams: self.clone(), tag }
    }

    /// Runs the connection to its end. `fixed_bytes` is what its protocol holds with no stream open,
    /// and `first_wait` is how long it may go without a first one.
    pub async fn run(
        &self,
        mut closing: watch::Receiver<Release>,
        fixed_bytes: usize,
        first_wait: Duration,
        tasks: &Tasks,
        poll_transport: PollTransport<'_>,
    ) -> Result<(), Stall> {
        let mut closing = pin!(closing.changed());
        let mut timer = pin!(tokio::time::sleep(first_wait));
        let mut running = FuturesUnordered::new();
        let (mut stage, mut closes_at) = (Stage::Open, None);
        poll_fn(|context| {
            if closes_at.is_none() && closing.as_mut().poll(context).is_ready() {
                closes_at = Some(Instant::now() + CLOSING_GRACE);
            }
            let has_ended = poll_transport(context, stage).is_ready();
            running.extend(tasks.0.take());
            if has_ended {
                return Poll::Ready(Ok(()));
            }
            while let Poll::Ready(Some(())) = running.poll_next_unpin(context) {
                // The transport may have been waiting for that stream to end.
                context.waker().wake_by_ref();
            }
            self.exchange(context);

            let table = self.0.table.borrow();
            let bytes: usize = table.open.values().map(|it| BYTES_PER_STREAM + it.bytes).sum();
            self.0.account.report(Use::Buffers, fixed_bytes + bytes);
            let (deadline, stall) = match (stage, closes_at) {
                (Stage::Open, Some(_)) if table.opened > 0 => (None, None),
                _ if !table.open.is_empty() => match table.first_deadline() {
                    Some((deadline, stall)) => (Some(deadline), Some(stall)),
                    None => return Poll::Pending,
                },
                (Stage::Ending { since }, _) => {
                    (Some(since.max(table.last_activity) + CLOSING_GRACE), None)
                }
                (Stage::Open, Some(closes_at)) => (Some(closes_at), None),
                (Stage::Open, None) if table.opened == 0 => {
                    (Some(table.last_activity + first_wait), None)
                }
                (Stage::Open, None) => (Some(table.last_activity + self.0.timeouts.idle), None),
            };
            if let Some(deadline) = deadline {
                timer.as_mut().reset(deadline.into());
                ready!(timer.as_mut().poll(context));
            }
            match (stall, stage) {
                (Some(stall), _) => Poll::Ready(Err(stall)),
                (None, Stage::Ending { .. }) => Poll::Ready(Ok(())),
                (None, Stage::Open) => {
                    stage = Stage::Ending { since: Instant::now() };
                    context.waker().wake_by_ref();
                    Poll::Pending
                }
            }
        })
        .await
    }

    /// Gives replies to their streams, and runs queued queries, until the backlog is full.
    fn exchange(&self, context: &Context<'_>) {
        let Shared { worker, listener, timeouts, client, account, table } = &*self.0;
        let open = &mut table.borrow_mut().open;
        let writing = open.values().filter(|it| matches!(it.phase, Phase::Writing { .. }));
        let mut backlog: usize = writing.map(|entry| entry.bytes).sum();
        if backlog < MAX_BACKLOG && open.values().any(|it| matches!(it.phase, Phase::Queued(..))) {
            let listener = listener.load_full();
            heap::note_activity();
            worker.with(|state, now| {
                account.note_progress(now);
                let client = Client { received: now, ..*client };
                for (&tag, entry) in open.iter_mut() {
                    let Some(packet) = entry.take_query(backlog) else { continue };
                    let mut is_pending = false;
                    let later = || {
                        is_pending = true;
                        ReplyPath::Stream(ReplySlot::new(account, tag))
                    };
                    let reply = catch_panic(|| {
                        let mut query = Query::parse(&packet);
                        state.answer(&listener, &packet, &mut query, &client, later).map(Vec::from)
                    });
                    if !is_pending {
                        backlog += entry.deliver(reply.flatten(), now + timeouts.write);
                    }
                }
            });
        }
        while backlog < MAX_BACKLOG
            && let Poll::Ready((tag, reply)) = account.poll_late_reply(context)
        {
            // The client may have cancelled the stream.
            if let Some(entry) = open.get_mut(&tag) {
                let reply = reply.map(|reply| reply.parts().concat());
                backlog += entry.deliver(reply, Instant::now() + timeouts.write);
            }
        }
    }
}

impl Table {
    fn first_deadline(&self) -> Option<(Instant, Stall)> {
        let deadlines = self.open.values().filter_map(|entry| match entry.phase {
            Phase::Reading { until } => Some((until, Stall::Sending)),
            Phase::Writing { until } => Some((until, Stall::Reading)),
            Phase::Held | Phase::Queued(..) | Phase::Resolving(_) => None,
        });
        deadlines.min()
    }
}

impl Entry {
    fn take_query(&mut self, backlog: usize) -> Option<Vec<u8>> {
        match std::mem::replace(&mut self.phase, Phase::Held) {
            Phase::Queued(packet, to) if backlog < MAX_BACKLOG => {
                *self = Self { bytes: 0, phase: Phase::Resolving(to) };
                Some(packet)
            }
            other => {
                self.phase = other;
                None
            }
        }
    }

    /// Returns the reply's size.
    fn deliver(&mut self, reply: Option<Vec<u8>>, until: Instant) -> usize {
        self.bytes = reply.as_ref().map_or(0, Vec::len);
        let before = std::mem::replace(&mut self.phase, Phase::Writing { until });
        if let (Phase::Resolving(to), Some(reply)) = (before, reply) {
            let _ = to.send(reply);
        }
        self.bytes
    }
}

/// One query and its reply. Keep it until the reply has left.
pub struct Stream {
    pub streams: Streams,
    tag: Tag,
}

impl Stream {
    /// Says how much memory the query holds so far.
    pub fn note_size(&self, bytes: usize) {
        self.edit(|entry| entry.bytes = bytes);
    }

    /// Ends the wait for the query, which has arrived.
    pub fn hold(&self) {
        self.edit(|entry| entry.phase = Phase::Held);
    }

    /// The reply, unless the chain drops the query. The `write` timeout then starts.
    pub async fn resolve(&self, packet: Vec<u8>) -> Option<Vec<u8>> {
        let (to, reply) = oneshot::channel();
        self.edit(|entry| {
            *entry = Entry { bytes: packet.capacity(), phase: Phase::Queued(packet, to) }
        });
        reply.await.ok()
    }

    /// Starts the `write` timeout for a response that is not the chain's.
    pub fn reject(&self) {
        let until = Instant::now() + self.streams.0.timeouts.write;
        self.edit(|entry| *entry = Entry { bytes: 0, phase: Phase::Writing { until } });
    }

    fn edit(&self, change: impl FnOnce(&mut Entry)) {
        self.streams.0.table.borrow_mut().open.get_mut(&self.tag).map(change);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut table = self.streams.0.table.borrow_mut();
        table.open.remove(&self.tag);
        table.last_activity = Instant::now();
        self.streams.0.account.note_progress(table.last_activity);
    }
}
