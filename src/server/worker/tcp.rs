//! One client's connection: queries are pipelined, and answered as they finish (RFC 7766).

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::Sleep;

use super::Release;
use super::state::{ReplyPath, Worker, catch_panic};
use crate::chain::{Client, Listener, Timeouts};
use crate::dns::framed::Framed;
use crate::dns::wire::Query;
use crate::server::connections::{Account, Tag, Use};
use crate::server::heap;

/// At either limit, reading pauses until the client has read some replies.
pub const MAX_PENDING: usize = 256;
pub const MAX_BACKLOG: usize = 32 << 10;
/// After this many queries the task yields, so that the worker's other sockets are served.
const QUERIES_PER_YIELD: usize = 256;
/// A connection that is quiet for this long frees its buffers. Shorter than any timeout.
const SHRINK_AFTER: Duration = Duration::from_millis(500);
/// Once its listener has closed, a connection ends as soon as it has nothing under way. One that is
/// busy, or whose first query has yet to come, is read for this long.
pub const CLOSING_GRACE: Duration = Duration::from_secs(1);

/// Passes a late reply to its connection on drop. If never filled, the query gets no reply.
pub struct ReplySlot {
    account: Arc<Account>,
    tag: Tag,
    reply: Option<Vec<u8>>,
}

impl ReplySlot {
    pub fn new(account: &Arc<Account>, tag: Tag) -> Self {
        Self { account: account.clone(), tag, reply: None }
    }

    pub fn fill(mut self, reply: Vec<u8>) {
        self.reply = Some(reply);
    }
}

impl Drop for ReplySlot {
    fn drop(&mut self) {
        self.account.push_late_reply(self.tag, self.reply.take());
    }
}

pub struct TcpConnection<S> {
    worker: Worker,
    listener: Arc<ArcSwap<Listener>>,
    timeouts: Timeouts,
    stream: Framed<S>,
    client: Client,
    account: Arc<Account>,
    /// Queries whose replies have not reached `stream` yet.
    pending: usize,
    queries: u64,
    is_reading: bool,
    /// When to stop reading, if the listener has closed.
    closes_at: Option<Instant>,
    /// When a whole query last arrived, or reply bytes were written. Partial queries do not count.
    last_activity: Instant,
    /// Since when writes have been blocked because the client is not reading.
    blocked_since: Option<Instant>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> TcpConnection<S> {
    pub fn new(
        worker: Worker,
        listener: Arc<ArcSwap<Listener>>,
        stream: S,
        client: Client,
        account: Arc<Account>,
    ) -> Self {
        let timeouts = listener.load().timeouts;
        Self {
            worker,
            listener,
            timeouts,
            stream: Framed::new(stream),
            client,
            account,
            pending: 0,
            queries: 0,
            is_reading: true,
            closes_at: None,
            last_activity: client.received,
            blocked_since: None,
        }
    }

    pub async fn run(mut self, mut closing: watch::Receiver<Release>) -> io::Result<()> {
        let mut closing = pin!(closing.changed());
        let mut wake_at = pin!(tokio::time::sleep(self.timeouts.read));
        let mut since_yield = 0;
        loop {
            let has_queries = poll_fn(|context| {
                match self.closes_at {
                    Some(at) => self.is_reading &= Instant::now() < at,
                    None if closing.as_mut().poll(context).is_ready() => {
                        self.closes_at = Some(Instant::now() + CLOSING_GRACE)
                    }
                    None => {}
                }
                let has_queries = self.poll_queries(context, wake_at.as_mut());
                self.account.report(Use::Buffers, self.stream.capacity());
                has_queries
            });
            if !has_queries.await? {
                break;
            }
            since_yield += self.take_queries();
            if since_yield >= QUERIES_PER_YIELD {
                since_yield = 0;
                self.account.report(Use::Buffers, self.stream.capacity());
                tokio::task::yield_now().await;
            }
        }
        let mut stream = self.stream.into_inner();
        tokio::time::timeout(self.timeouts.write, stream.shutdown()).await?
    }

    fn has_room(&self) -> bool {
        self.is_reading && self.pending < MAX_PENDING && self.stream.backlog() < MAX_BACKLOG
    }

    /// Writes pending replies. Ready with `true` when there are queries to handle, and with `false`
    /// when the connection should close.
    fn poll_queries(
        &mut self,
        context: &mut Context<'_>,
        mut wake_at: Pin<&mut Sleep>,
    ) -> Poll<io::Result<bool>> {
        self.write(context)?;
        while self.has_room() {
            if self.stream.has_message() {
                return Poll::Ready(Ok(true));
            }
            match self.stream.poll_fill(context) {
                Poll::Pending => break,
                // A client that has half-closed the connection still gets its replies.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.is_reading = false
                }
                Poll::Ready(is_open) => self.is_reading = is_open?,
            }
        }

        let stays_open = self.is_reading && self.closes_at.is_none();
        if self.blocked_since.is_none() && stays_open && self.stream.can_shrink() {
            wake_at.as_mut().reset((self.last_activity + SHRINK_AFTER).into());
            if !self.account.is_memory_short() {
                ready!(wake_at.as_mut().poll(context));
            }
            self.stream.shrink();
        }

        let deadline = match self.blocked_since {
            Some(since) => since + self.timeouts.write,
            None if self.pending > 0 => return Poll::Pending,
            None if !self.is_reading => return Poll::Ready(Ok(false)),
            None if self.queries == 0 => {
                self.closes_at.unwrap_or(self.last_activity + self.timeouts.read)
            }
            None if !stays_open => return Poll::Ready(Ok(false)),
            None => self.last_activity + self.timeouts.idle,
        };
        wake_at.as_mut().reset(deadline.into());
        wake_at.poll(context).map(|()| match self.blocked_since {
            Some(_) => Err(io::ErrorKind::TimedOut.into()),
            None => Ok(false),
        })
    }

    /// Writes until the socket would block, or nothing is left.
    fn write(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let mut has_written = false;
        let is_flushed = loop {
            while self.pending > 0
                && self.stream.backlog() < MAX_BACKLOG
                && let Poll::Ready((_, reply)) = self.account.poll_late_reply(context)
            {
                self.pending -= 1;
                if let Some(reply) = reply {
                    self.stream.queue(&reply.parts());
                }
            }
            let backlog = self.stream.backlog();
            let is_flushed = self.stream.poll_flush(context)?.is_ready();
            has_written |= self.stream.backlog() < backlog;
            let has_made_room = backlog >= MAX_BACKLOG && self.stream.backlog() < MAX_BACKLOG;
            if !has_made_room {
                break is_flushed;
            }
        };
        if has_written {
            self.note_activity(Instant::now());
        }
        self.blocked_since = match self.blocked_since {
            _ if is_flushed => None,
            Some(since) if !has_written => Some(since),
            _ => Some(Instant::now()),
        };
        Ok(())
    }

    fn note_activity(&mut self, now: Instant) {
        self.last_activity = now;
        self.account.note_progress(now);
        heap::note_activity();
    }

    /// Handles the queries that have arrived, and returns their number.
    fn take_queries(&mut self) -> usize {
        let (worker, listener) = (self.worker.clone(), self.listener.load_full());
        let before = self.queries;
        worker.with(|state, now| {
            self.client.received = now;
            self.note_activity(now);
            while self.has_room()
                && let Some(packet) = self.stream.next_message()
            {
                let later = || {
                    self.pending += 1;
                    ReplyPath::Stream(ReplySlot::new(&self.account, 0))
                };
                // Catch panics per query, so that earlier cache misses are still forwarded.
                let reply = catch_panic(|| {
                    let mut query = Query::parse(packet);
                    state.answer(&listener, packet, &mut query, &self.client, later)
                });
                if let Some(reply) = reply.flatten() {
                    self.stream.queue(&[reply]);
                }
                self.queries += 1;
                self.is_reading = self.timeouts.max_queries != Some(self.queries);
            }
        });
        (self.queries - before) as usize
    }
}
