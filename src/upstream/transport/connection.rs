//! One TCP or TLS connection to an upstream, with any number of queries on it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use tokio::io::{AsyncRead, AsyncWrite};

use super::allowance::Lease;
use super::dial::Dial;
use super::{AttemptId, Events, Fault, fault};
use crate::dns::framed::Framed;
use crate::dns::wire::header;

/// A connection with unanswered queries and no reply for this long takes no more queries.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a query's timeout, or a distant server could never be reached.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Well below the number of IDs.
const MAX_QUERIES: usize = 16_384;
/// Unsent bytes up to this are an ordinary batch, and do not count against the process-wide limit.
const USUAL_UNSENT: usize = 4 << 10;
/// Buffers that a large message has grown beyond this are freed.
const MAX_KEPT_BUFFERS: usize = 32 << 10;

pub struct Connection {
    state: RefCell<ConnectionState>,
    expire: Duration,
    events: Rc<Events>,
}

struct ConnectionState {
    load: Load,
    /// Queries with their length prefixes, which the task has yet to take.
    unsent: Vec<u8>,
    /// How many bytes the task has taken and not yet written.
    backlog: usize,
    /// `None` once the connection has closed.
    lease: Option<Lease>,
    queries: AHashMap<u16, SentQuery>,
    /// How many of `queries` still have an attempt waiting for the reply.
    wanted: usize,
    sent: u64,
    /// The highest sequence number that has been answered.
    latest_answered: Option<u64>,
    port: Option<u16>,
    is_retired: bool,
    task: Option<Waker>,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub opened: Instant,
    /// Unanswered queries, including those that no attempt waits for any more.
    pub queued: usize,
    /// The time of the last reply, or of the first query after an idle period.
    pub progressed: Instant,
    pub replied: Option<Instant>,
    pub answered_out_of_order: bool,
}

/// An ID is in use until its query has been both answered and forgotten.
struct SentQuery {
    attempt: Option<AttemptId>,
    sequence: u64,
    answered: bool,
}

impl Connection {
    pub fn open(now: Instant, dial: Dial, lease: Lease, events: Rc<Events>) -> Rc<Self> {
        let state = ConnectionState {
            load: Load {
                opened: now,
                queued: 0,
                progressed: now,
                replied: None,
                answered_out_of_order: false,
            },
            unsent: Vec::new(),
            backlog: 0,
            lease: Some(lease),
            queries: AHashMap::new(),
            wanted: 0,
            sent: 0,
            latest_answered: None,
            port: None,
            is_retired: false,
            task: None,
        };
        let connection = Rc::new(Self { state: state.into(), expire: dial.expire, events });
        tokio::task::spawn_local(connection.clone().run(dial));
        connection
    }

    pub fn load(&self) -> Load {
        self.state.borrow().load
    }

    pub fn port(&self) -> Option<u16> {
        self.state.borrow().port
    }

    pub fn takes_queries(&self, now: Instant) -> bool {
        let state = self.state.borrow();
        !state.is_retired && state.queries.len() < MAX_QUERIES && now < self.expires_at(&state)
    }

    fn expires_at(&self, state: &ConnectionState) -> Instant {
        state.load.progressed + if state.load.queued == 0 { self.expire } else { STALL_TIMEOUT }
    }

    /// Stops new queries, and closes the connection once no reply on it is wanted.
    pub fn retire(&self) {
        let mut state = self.state.borrow_mut();
        state.is_retired = true;
        state.wake_task();
    }

    /// Returns the ID that the query was given.
    pub fn send(&self, now: Instant, attempt: AttemptId, query: &[u8]) -> u16 {
        let state = &mut *self.state.borrow_mut();
        let id = loop {
            let id = rand::random();
            if !state.queries.contains_key(&id) {
                break id;
            }
        };
        state.queries.insert(
            id,
            SentQuery { attempt: Some(attempt), sequence: state.sent, answered: false },
        );
        state.sent += 1;
        state.wanted += 1;
        if state.load.queued == 0 {
            state.load.progressed = now;
        }
        state.load.queued += 1;
        header::set_id(crate::dns::framed::append(&mut state.unsent, &[query]), id);
        state.count_unsent();
        state.wake_task();
        id
    }

    pub fn forget(&self, id: u16) {
        let state = &mut *self.state.borrow_mut();
        let Some(query) = state.queries.get_mut(&id) else { return };
        query.attempt = None;
        if query.answered {
            state.queries.remove(&id);
        }
        state.wanted -= 1;
        if state.wanted == 0 {
            state.wake_task();
        }
    }

    pub fn is_backed_up(&self) -> bool {
        self.state.borrow().unsent_bytes() > 0
    }

    async fn run(self: Rc<Self>, dial: Dial) {
        let ended = self.connect_and_run(dial).await;
        let mut state = self.state.borrow_mut();
        (state.is_retired, state.lease, state.unsent) = (true, None, Vec::new());
        let Err(error) = ended else { return };
        let fault = if state.latest_answered.is_some() { Fault::Stale } else { fault(&error) };
        let unanswered = state.queries.values().filter(|query| !query.answered);
        for attempt in unanswered.filter_map(|query| query.attempt) {
            self.events.push(attempt, Err(fault.clone()));
        }
    }

    async fn connect_and_run(&self, dial: Dial) -> io::Result<()> {
        let note_port = |address: io::Result<std::net::SocketAddr>| {
            self.state.borrow_mut().port = address.ok().map(|address| address.port());
        };
        if dial.tls.is_some() {
            // The handshake's state is large, and needed only once.
            let Some(stream) = self.connected(Box::pin(dial.tls(&[]))).await? else {
                return Ok(());
            };
            note_port(stream.get_ref().0.local_addr());
            self.run_stream(Framed::new(Box::new(stream))).await
        } else {
            let Some(stream) = self.connected(dial.tcp()).await? else { return Ok(()) };
            note_port(stream.local_addr());
            self.run_stream(Framed::new(stream)).await
        }
    }

    /// `None` if the connection was retired and abandoned first.
    async fn connected<S>(
        &self,
        dial: impl Future<Output = io::Result<S>>,
    ) -> io::Result<Option<S>> {
        let abandoned = poll_fn(|context| {
            let mut state = self.state.borrow_mut();
            state.task = Some(context.waker().clone());
            if state.is_retired && state.wanted == 0 { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            stream = tokio::time::timeout(CONNECT_TIMEOUT, dial) => stream?.map(Some),
            () = abandoned => Ok(None),
        }
    }

    /// Sends and receives until an error, or until the connection is retired and no longer needed.
    async fn run_stream<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        mut stream: Framed<S>,
    ) -> io::Result<()> {
        let mut expiry = pin!(tokio::time::sleep(Duration::ZERO));
        poll_fn(|context| {
            self.write_and_read(&mut stream, context)?;
            let mut state = self.state.borrow_mut();
            state.task = Some(context.waker().clone());
            if state.wanted > 0 {
                return Poll::Pending;
            }
            expiry.as_mut().reset(self.expires_at(&state).into());
            state.is_retired |= expiry.as_mut().poll(context).is_ready();
            if state.is_retired { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Writes and reads as much as possible without blocking.
    fn write_and_read<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: &mut Framed<S>,
        context: &mut Context<'_>,
    ) -> io::Result<()> {
        let state = &mut *self.state.borrow_mut();
        stream.queue_frames(&state.unsent);
        state.unsent.clear();
        state.unsent.shrink_to(USUAL_UNSENT);
        // Replies that came before a failed write are still good.
        let written = stream.poll_flush(context);
        state.backlog = stream.backlog();
        state.count_unsent();
        while self.events.poll_room(context).is_ready()
            && let Poll::Ready(is_open) = stream.poll_fill(context)
        {
            if !is_open? {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "EOF"));
            }
            let now = Instant::now();
            while let Some(reply) = stream.next_message() {
                if let Some(attempt) = state.note_reply(header::id(reply), now) {
                    self.events.push(attempt, Ok(reply.to_vec()));
                }
            }
            if stream.capacity() > MAX_KEPT_BUFFERS {
                stream.shrink();
            }
        }
        if let Poll::Ready(Err(error)) = written { Err(error) } else { Ok(()) }
    }
}

impl ConnectionState {
    fn unsent_bytes(&self) -> usize {
        (self.unsent.len() + self.backlog).saturating_sub(USUAL_UNSENT)
    }

    fn count_unsent(&mut self) {
        let count = self.unsent_bytes();
        if let Some(lease) = &mut self.lease {
            lease.set_unsent_bytes(count);
        }
    }

    fn wake_task(&mut self) {
        if let Some(task) = self.task.take() {
            task.wake();
        }
    }

    /// Returns the attempt waiting for this ID, which stays reserved in case the reply is invalid.
    fn note_reply(&mut self, id: u16, now: Instant) -> Option<AttemptId> {
        let query = self.queries.get_mut(&id)?;
        let attempt = query.attempt;
        if !std::mem::replace(&mut query.answered, true) {
            self.load.queued -= 1;
            (self.load.progressed, self.load.replied) = (now, Some(now));
            self.load.answered_out_of_order |= self.latest_answered > Some(query.sequence);
            self.latest_answered = self.latest_answered.max(Some(query.sequence));
        }
        if attempt.is_none() {
            self.queries.remove(&id);
        }
        attempt
    }
}
