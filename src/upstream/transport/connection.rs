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

/// A connection that owes replies and has sent none for this long takes no more queries.
const STALL: Duration = Duration::from_secs(2);
/// A handshake outlives the query that began it, or a distant server could never be reached.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Well below the number of IDs.
const MAX_QUERIES: usize = 16_384;
/// Fewer unsent bytes than this are an ordinary batch, and are not counted against the allowance.
const USUAL_UNSENT: usize = 4 << 10;
/// Buffers that a large message has grown beyond this are given back.
const MAX_KEPT_BUFFERS: usize = 32 << 10;

pub struct Connection {
    state: RefCell<State>,
    expire: Duration,
    events: Rc<Events>,
}

struct State {
    load: Load,
    /// Queries with their length prefixes, which the task has yet to take.
    unsent: Vec<u8>,
    /// How many bytes the task has taken and not yet written.
    backlog: usize,
    /// `None` once the connection has closed.
    lease: Option<Lease>,
    queries: AHashMap<u16, Slot>,
    /// How many of those have a attempt.
    wanted: usize,
    sent: u64,
    /// The number of the latest query to have been answered.
    latest_answered: Option<u64>,
    port: Option<u16>,
    is_retired: bool,
    task: Option<Waker>,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub opened: Instant,
    /// The queries that the server still owes a reply, wanted or not.
    pub queued: usize,
    /// When it last replied, or was given work after having none.
    pub progressed: Instant,
    pub replied: Option<Instant>,
    pub answered_out_of_order: bool,
}

/// An ID is in use until its query has been both answered and forgotten.
struct Slot {
    attempt: Option<AttemptId>,
    number: u64,
    answered: bool,
}

impl Connection {
    pub fn open(now: Instant, dial: Dial, lease: Lease, events: Rc<Events>) -> Rc<Self> {
        let state = State {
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
        !state.is_retired && state.queries.len() < MAX_QUERIES && now < self.useless_at(&state)
    }

    fn useless_at(&self, state: &State) -> Instant {
        state.load.progressed + if state.load.queued == 0 { self.expire } else { STALL }
    }

    /// Closes it once no reply on it is wanted.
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
        state
            .queries
            .insert(id, Slot { attempt: Some(attempt), number: state.sent, answered: false });
        state.sent += 1;
        state.wanted += 1;
        if state.load.queued == 0 {
            state.load.progressed = now;
        }
        state.load.queued += 1;
        header::set_id(crate::dns::framed::append(&mut state.unsent, query), id);
        state.count_unsent();
        state.wake_task();
        id
    }

    pub fn forget(&self, id: u16) {
        let state = &mut *self.state.borrow_mut();
        let Some(slot) = state.queries.get_mut(&id) else { return };
        slot.attempt = None;
        if slot.answered {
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
        let ended = self.connect_and_carry(dial).await;
        let mut state = self.state.borrow_mut();
        (state.is_retired, state.lease, state.unsent) = (true, None, Vec::new());
        let Err(error) = ended else { return };
        let fault = if state.latest_answered.is_some() { Fault::Stale } else { fault(&error) };
        let unanswered = state.queries.values().filter(|slot| !slot.answered);
        for attempt in unanswered.filter_map(|slot| slot.attempt) {
            self.events.push(attempt, Err(fault.clone()));
        }
    }

    async fn connect_and_carry(&self, dial: Dial) -> io::Result<()> {
        let note_port = |address: io::Result<std::net::SocketAddr>| {
            self.state.borrow_mut().port = address.ok().map(|address| address.port());
        };
        if dial.tls.is_some() {
            // The handshake's state is large, and needed only once.
            let Some(stream) = self.connected(Box::pin(dial.tls(&[]))).await? else {
                return Ok(());
            };
            note_port(stream.get_ref().0.local_addr());
            self.carry(Framed::new(Box::new(stream))).await
        } else {
            let Some(stream) = self.connected(dial.tcp()).await? else { return Ok(()) };
            note_port(stream.local_addr());
            self.carry(Framed::new(stream)).await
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

    /// Ends well only when no reply is wanted.
    async fn carry<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        mut stream: Framed<S>,
    ) -> io::Result<()> {
        let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
        poll_fn(|context| {
            self.exchange(&mut stream, context)?;
            let mut state = self.state.borrow_mut();
            state.task = Some(context.waker().clone());
            if state.wanted > 0 {
                return Poll::Pending;
            }
            alarm.as_mut().reset(self.useless_at(&state).into());
            state.is_retired |= alarm.as_mut().poll(context).is_ready();
            if state.is_retired { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Writes and reads as much as can be without waiting.
    fn exchange<S: AsyncRead + AsyncWrite + Unpin>(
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

impl State {
    fn unsent_bytes(&self) -> usize {
        (self.unsent.len() + self.backlog).saturating_sub(USUAL_UNSENT)
    }

    fn count_unsent(&mut self) {
        let count = self.unsent_bytes();
        self.lease.iter_mut().for_each(|lease| lease.set_unsent_bytes(count));
    }

    fn wake_task(&mut self) {
        self.task.take().into_iter().for_each(Waker::wake);
    }

    /// The attempt to tell, if any. It keeps its slot, in case this is not the true reply.
    fn note_reply(&mut self, id: u16, now: Instant) -> Option<AttemptId> {
        let slot = self.queries.get_mut(&id)?;
        let attempt = slot.attempt;
        if !std::mem::replace(&mut slot.answered, true) {
            self.load.queued -= 1;
            (self.load.progressed, self.load.replied) = (now, Some(now));
            self.load.answered_out_of_order |= self.latest_answered > Some(slot.number);
            self.latest_answered = self.latest_answered.max(Some(slot.number));
        }
        if attempt.is_none() {
            self.queries.remove(&id);
        }
        attempt
    }
}
