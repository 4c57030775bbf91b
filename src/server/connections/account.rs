//! Memory accounting for one client connection, usable from any thread.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use parking_lot::Mutex;

use super::Connections;
use super::eviction::Candidate;
use super::late_replies::{LateReplies, LateReply, Tag};

/// What a connection's task holds memory for.
#[derive(Clone, Copy)]
pub enum Use {
    Task,
    Buffers,
    Tls,
}

pub struct Account {
    pub(super) connections: Arc<Connections>,
    state: Mutex<AccountState>,
}

struct AccountState {
    /// Bytes, indexed by [`Use`].
    reported: [usize; 3],
    /// Kept here rather than in the task, so that an eviction frees them at once. One upstream
    /// reply can produce thousands of these before any task runs.
    late_replies: LateReplies,
    task: Option<Waker>,
    /// When the client last made progress, by sending a whole query or reading a reply.
    stalled_since: Instant,
    is_closed: bool,
}

impl Account {
    pub(super) fn new(connections: Arc<Connections>) -> Self {
        let state = AccountState {
            reported: [0; 3],
            late_replies: LateReplies::default(),
            task: None,
            stalled_since: Instant::now(),
            is_closed: false,
        };
        Self { connections, state: Mutex::new(state) }
    }

    /// Replaces the last figure for `purpose`. This may evict any connection, this one included.
    pub fn report(&self, purpose: Use, bytes: usize) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        let before = std::mem::replace(&mut state.reported[purpose as usize], bytes);
        if bytes < before {
            self.connections.total.subtract(before - bytes);
        } else if bytes > before {
            self.connections.total.add(bytes - before);
            drop(state);
            self.connections.enforce_byte_limit();
        }
    }

    pub fn note_progress(&self, now: Instant) {
        self.state.lock().stalled_since = now;
    }

    /// Whether over half the byte limit is used. Connections should then free empty buffers.
    pub fn is_memory_short(&self) -> bool {
        self.connections.total.get() > self.connections.limits.bytes / 2
    }

    /// Queues the reply to a pending query. `None` means that the query gets no reply.
    pub fn push_late_reply(&self, tag: Tag, reply: Option<Vec<u8>>) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        if state.late_replies.is_empty() {
            state.stalled_since = Instant::now();
        }
        state
            .late_replies
            .push(tag, reply.map(|bytes| LateReply::new(bytes, &self.connections.total)));
        let task = state.task.take();
        drop(state);
        self.connections.enforce_byte_limit();
        if let Some(task) = task {
            task.wake();
        }
    }

    pub fn poll_late_reply(&self, context: &Context<'_>) -> Poll<(Tag, Option<LateReply>)> {
        let mut state = self.state.lock();
        let Some(reply) = state.late_replies.pop() else {
            state.task = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(reply)
    }

    pub(super) fn candidate(&self, number: u64) -> Candidate {
        let state = self.state.lock();
        let bytes = state.reported.iter().sum::<usize>() + state.late_replies.bytes();
        Candidate { number, bytes, stalled_since: state.stalled_since }
    }

    /// Frees the late replies and stops further reports. Returns the bytes that the task holds.
    pub(super) fn close(&self) -> usize {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.late_replies = LateReplies::default();
        state.task = None;
        state.reported.iter().sum()
    }
}

/// The bytes of all the connections under one limit.
#[derive(Clone, Default)]
pub struct TotalBytes(Arc<AtomicUsize>);

impl TotalBytes {
    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes, SeqCst);
    }

    pub fn subtract(&self, bytes: usize) {
        self.0.fetch_sub(bytes, SeqCst);
    }
}
