//! The state that all the tasks of one worker share.

use std::cell::RefCell;
use std::net::UdpSocket;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::sync::{Notify, oneshot};

use super::WorkerPool;
use super::tcp::ReplySlot;
use crate::chain::{ChainResult, Client, Listener, PendingQuery, Waiting};
use crate::dns::wire::{ErrorCode, Query, Rcode, Refusal, Reply, fit_to_client};
use crate::server::top::Tallies;
use crate::sys::{BATCH, ReplyAddr, SendBatch};
use crate::upstream::{Forwarder, Transports};

/// A query that waits for the forwarder. Any worker can resume it and send its reply.
pub struct Waiter {
    pending_query: PendingQuery,
    reply_path: ReplyPath,
}

pub enum ReplyPath {
    Datagram(Arc<UdpSocket>, ReplyAddr),
    Stream(ReplySlot),
    /// `unloop query`.
    Control(oneshot::Sender<Vec<u8>>),
    /// A cache refresh.
    NoClient,
}

#[derive(Clone)]
pub struct Worker {
    state: Rc<RefCell<WorkerState>>,
    wake_at_moved: Rc<Notify>,
    pub pool: WorkerPool,
}

pub struct WorkerState {
    index: usize,
    pub forwarder: Forwarder<Waiter, Transports>,
    pub tallies: Tallies,
    reply: Vec<u8>,
    forks: Vec<PendingQuery>,
    /// Replies to queries that had to wait, by the socket that they leave through.
    late: Vec<(Arc<UdpSocket>, SendBatch)>,
    spare_batches: Vec<SendBatch>,
    /// When `run_timers` will next wake.
    wake_at: Option<Instant>,
}

impl Worker {
    pub fn new(index: usize, pool: WorkerPool, forwarder: Forwarder<Waiter, Transports>) -> Self {
        let (tallies, reply, forks, late, spare_batches) = Default::default();
        let state = WorkerState {
            index,
            forwarder,
            tallies,
            reply,
            forks,
            late,
            spare_batches,
            wake_at: None,
        };
        Self { state: Rc::new(state.into()), wake_at_moved: Rc::default(), pool }
    }

    /// Runs `work`, and then drains what it has made ready. `None` if there was a panic, which is
    /// caught because the node's DNS must outlive a bug.
    #[inline]
    pub fn with<T>(&self, work: impl FnOnce(&mut WorkerState, Instant) -> T) -> Option<T> {
        let (state, now) = (&mut *self.state.borrow_mut(), Instant::now());
        let outcome = catch_panic(|| work(state, now));
        catch_panic(|| state.drain(now, &self.pool));
        let due = state.forwarder.next_deadline();
        if due.is_some_and(|due| state.wake_at.is_none_or(|wake_at| due < wake_at)) {
            state.wake_at = due;
            self.wake_at_moved.notify_one();
        }
        outcome
    }

    pub async fn run_timers(self) {
        loop {
            let wake_at = self.state.borrow().wake_at;
            let timer = tokio::time::sleep_until(wake_at.unwrap_or_else(Instant::now).into());
            tokio::select! {
                () = self.wake_at_moved.notified() => {}
                () = timer, if wake_at.is_some() => {
                    self.with(WorkerState::on_timer);
                }
            }
        }
    }
}

impl WorkerState {
    /// Deals with one packet from a client. Returns the reply, if there is one already; otherwise
    /// there may be one later, by the way that `reply_path` gives.
    #[inline]
    pub fn answer(
        &mut self,
        listener: &Arc<Listener>,
        packet: &[u8],
        parsed: &mut Result<Query<'_>, Refusal>,
        client: &Client,
        reply_path: impl FnOnce() -> ReplyPath,
    ) -> Option<&[u8]> {
        let query = match parsed {
            Ok(query) => query,
            Err(refusal) => {
                self.reply.clear();
                self.reply.extend(refusal.reply(packet)?);
                return Some(&self.reply);
            }
        };
        match catch_panic(|| listener.serve(query, client, &mut self.reply, &mut self.forks)) {
            Some(ChainResult::Reply) => {}
            Some(ChainResult::Silence) => {
                self.tallies.each(|tally| tally.count_query(client, query));
                return None;
            }
            Some(ChainResult::Waiting(waiting)) => {
                self.tallies.each(|tally| tally.count_forwarded(client, query));
                self.forward(client.received, waiting, reply_path());
                return None;
            }
            None => {
                let error = ErrorCode::OTHER.saying("a bug in unloop; see its log");
                Reply::new(&mut self.reply, query, Rcode::SERVFAIL).opt(Some(error));
                fit_to_client(query, query.size_limit(client.protocol), &mut self.reply);
            }
        }
        self.tallies.each(|tally| tally.count_answered(client, query, &self.reply));
        Some(&self.reply)
    }

    /// As [`Self::answer`], for a query that needs no reply. If its entry has gone, it is dropped.
    #[cfg(feature = "kernel-cache")]
    pub fn count_hit(&mut self, listener: &Arc<Listener>, query: &mut Query<'_>, client: &Client) {
        match listener.serve(query, client, &mut self.reply, &mut self.forks) {
            ChainResult::Reply => {
                self.tallies.each(|tally| tally.count_answered(client, query, &self.reply));
            }
            ChainResult::Silence | ChainResult::Waiting(_) => {
                self.tallies.each(|tally| tally.count_query(client, query));
            }
        }
    }

    pub fn start(&mut self, now: Instant, query: PendingQuery, reply_path: ReplyPath) {
        let served = catch_panic(|| query.start(&mut self.reply, &mut self.forks));
        self.dispatch(now, served, reply_path);
    }

    fn on_timer(&mut self, now: Instant) {
        self.wake_at = None;
        // After a stall, a reply that is already here must not be taken for overdue.
        self.forwarder.collect_datagrams(now);
        self.forwarder.collect_events(now);
        self.forwarder.on_time(now);
    }

    fn forward(&mut self, now: Instant, waiting: Waiting, reply_path: ReplyPath) {
        let Waiting { question, query_source, pending_query } = waiting;
        self.forwarder.ask(now, question, query_source, Waiter { pending_query, reply_path });
    }

    /// Runs whatever is ready to run, and sends whatever is ready to go.
    fn drain(&mut self, now: Instant, pool: &WorkerPool) {
        loop {
            if let Some((Waiter { pending_query, reply_path }, answer)) =
                self.forwarder.take_finished()
            {
                self.tallies.each(|tally| tally.note_wait(now, &pending_query, &answer));
                let served = catch_panic(|| {
                    pending_query.resume(now, answer, &mut self.reply, &mut self.forks)
                });
                self.dispatch(now, served, reply_path);
            } else if let Some(refresh) = self.forks.pop() {
                self.start(now, refresh, ReplyPath::NoClient);
            } else if let Some((worker, message)) = self.forwarder.take_message() {
                if worker == self.index {
                    self.forwarder.receive(now, message);
                } else if let Err(message) = pool.deliver(worker, message) {
                    self.forwarder.reject(message);
                }
            } else {
                break;
            }
        }
        for (socket, mut send_batch) in self.late.drain(..) {
            let _ = send_batch.flush(&socket);
            self.spare_batches.push(send_batch);
        }
        self.forwarder.flush(now);
        pool.queues[self.index].waiting_clients.store(self.forwarder.waiting_clients(), Relaxed);
    }

    fn dispatch(&mut self, now: Instant, served: Option<ChainResult>, reply_path: ReplyPath) {
        match (served, reply_path) {
            (Some(ChainResult::Waiting(waiting)), reply_path) => {
                self.forward(now, waiting, reply_path)
            }
            (Some(ChainResult::Reply), ReplyPath::Stream(slot)) => {
                self.tallies.each(|tally| tally.count_late_reply(&self.reply));
                slot.fill(self.reply.clone());
            }
            (Some(ChainResult::Reply), ReplyPath::Control(to)) => _ = to.send(self.reply.clone()),
            (Some(ChainResult::Reply), ReplyPath::Datagram(socket, to)) => {
                self.tallies.each(|tally| tally.count_late_reply(&self.reply));
                let known = self.late.iter().position(|(known, _)| Arc::ptr_eq(known, &socket));
                let position = known.unwrap_or_else(|| {
                    self.late.push((socket, self.spare_batches.pop().unwrap_or_default()));
                    self.late.len() - 1
                });
                let (socket, send_batch) = &mut self.late[position];
                send_batch.push(&self.reply, Some(to));
                // One reply from upstream may be for thousands of clients.
                if send_batch.len() >= BATCH {
                    let _ = send_batch.flush(&*socket);
                }
            }
            (Some(ChainResult::Reply), ReplyPath::NoClient)
            | (Some(ChainResult::Silence) | None, _) => {}
        }
    }
}

/// `None` after a panic, which the panic hook has logged and counted.
#[inline]
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}
