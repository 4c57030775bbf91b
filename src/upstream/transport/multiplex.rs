//! One connection that concurrent queries share, dialled on demand and closed when idle.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use tokio::time::{Instant, sleep, timeout};

use super::Lane;
use super::dial::Dial;
use crate::dns::wire::{Flag, header};
use crate::support::task::Task;

/// Longer than a query waits, so that a slow handshake still serves the queries that follow.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that replies to no query for this long is replaced: the server may have vanished.
const MAX_SILENCE: Duration = Duration::from_secs(2);
/// After this long without a reply, a repeat or a health check opens a new connection.
const REDIAL_SILENCE: Duration = Duration::from_millis(300);
/// The minimum interval between idle checks on a connection that is in use.
const MIN_IDLE_CHECK: Duration = Duration::from_millis(100);

/// An open connection that gives each query a stream of its own.
pub(super) trait StreamConnection: 'static {
    fn is_closed(&self) -> bool;

    async fn ask(&self, query: &[u8]) -> Result<Vec<u8>, AskError>;
}

pub(super) enum AskError {
    /// The connection has failed, but a new one may work.
    Connection(io::Error),
    /// The server will not answer this query.
    Query(io::Error),
}

/// An error whose text includes its causes, which is where hyper and quinn keep the reason.
pub(super) fn io_error(error: impl Error) -> io::Error {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    io::Error::other(text)
}

type Current<C> = RefCell<Option<Rc<SharedConnection<C>>>>;

pub(super) struct Multiplexer<C> {
    open: Box<dyn Fn() -> LocalBoxFuture<'static, io::Result<C>>>,
    expire: Duration,
    current: Rc<Current<C>>,
}

/// An open or dialling connection. It closes once it is neither current nor used by a query.
struct SharedConnection<C> {
    connection: Shared<LocalBoxFuture<'static, Result<Rc<C>, Rc<io::Error>>>>,
    last_used: Cell<Instant>,
    /// When the first query since the last reply was sent.
    silent_since: Cell<Option<Instant>>,
    _idle_task: Task,
}

impl<C: StreamConnection> Multiplexer<C> {
    pub fn new<F>(dial: Dial, open: impl Fn(Dial) -> F + 'static) -> Self
    where
        F: Future<Output = io::Result<C>> + 'static,
    {
        Self {
            expire: dial.expire,
            open: Box::new(move || open(dial.clone()).boxed_local()),
            current: Rc::default(),
        }
    }

    /// Sends `query` under ID 0, as RFC 8484 advises and RFC 9250 demands, and restores the ID.
    /// Has no timeout: drop the future to cancel.
    pub async fn exchange(&self, mut query: Vec<u8>, lane: Lane) -> io::Result<Vec<u8>> {
        if let Lane::AliveSince(_) = lane {
            self.current.borrow_mut().take_if(|shared| shared.has_been_silent_for(REDIAL_SILENCE));
        }
        let id = header::id(&query);
        header::set_id(&mut query, 0);
        let outcome = match self.attempt(&query).await {
            Err(AskError::Connection(_)) => self.attempt(&query).await,
            outcome => outcome,
        };
        let mut reply =
            outcome.map_err(|(AskError::Connection(error) | AskError::Query(error))| error)?;
        if reply.len() < header::LEN || !header::flag(&reply, Flag::Response) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the reply is not a DNS reply"));
        }
        header::set_id(&mut reply, id);
        Ok(reply)
    }

    async fn attempt(&self, query: &[u8]) -> Result<Vec<u8>, AskError> {
        let shared = self.shared();
        // Dialling again at once would only fail again.
        let dial_failed =
            |error: Rc<io::Error>| AskError::Query(io::Error::new(error.kind(), error.to_string()));
        let connection = shared.connection.clone().await.map_err(dial_failed)?;
        shared.last_used.set(Instant::now());
        shared.silent_since.update(|since| since.or(Some(shared.last_used.get())));
        let outcome = connection.ask(query).await;
        shared.last_used.set(Instant::now());
        shared.silent_since.set(None);
        if let Err(AskError::Connection(_)) = outcome {
            self.current.borrow_mut().take_if(|current| Rc::ptr_eq(current, &shared));
        }
        outcome
    }

    fn shared(&self) -> Rc<SharedConnection<C>> {
        let mut current = self.current.borrow_mut();
        current.take_if(|shared| !shared.is_usable());
        current.get_or_insert_with(|| self.dial()).clone()
    }

    fn dial(&self) -> Rc<SharedConnection<C>> {
        let opening = timeout(DIAL_TIMEOUT, (self.open)()).map(|opened| {
            let late = format!("no connection within {DIAL_TIMEOUT:?}");
            let opened = opened.unwrap_or(Err(io::Error::new(io::ErrorKind::TimedOut, late)));
            opened.map(Rc::new).map_err(Rc::new)
        });
        let connection = opening.boxed_local().shared();
        let (dialling, cell, expire) =
            (connection.clone(), Rc::downgrade(&self.current), self.expire);
        Rc::new_cyclic(|shared| {
            let shared = shared.clone();
            // The handshake goes on even if every query that waited for it gives up.
            let _idle_task = Task::spawn_local(async move {
                drop(dialling.await);
                close_when_idle(shared, cell, expire).await;
            });
            let last_used = Cell::new(Instant::now());
            SharedConnection { connection, last_used, silent_since: Cell::new(None), _idle_task }
        })
    }
}

impl<C: StreamConnection> SharedConnection<C> {
    fn has_been_silent_for(&self, time: Duration) -> bool {
        self.silent_since.get().is_some_and(|since| since.elapsed() >= time)
    }

    fn is_usable(&self) -> bool {
        let is_silent = self.has_been_silent_for(MAX_SILENCE);
        match self.connection.peek() {
            None => true,
            Some(Ok(connection)) => !connection.is_closed() && !is_silent,
            Some(Err(_)) => false,
        }
    }
}

async fn close_when_idle<C>(
    shared: Weak<SharedConnection<C>>,
    cell: Weak<Current<C>>,
    expire: Duration,
) {
    let mut pause = expire;
    loop {
        sleep(pause).await;
        let in_use = shared.strong_count() > 1;
        let (Some(shared), Some(cell)) = (shared.upgrade(), cell.upgrade()) else { return };
        pause = expire.saturating_sub(shared.last_used.get().elapsed());
        if in_use {
            pause = pause.max(MIN_IDLE_CHECK);
        } else if pause.is_zero() {
            cell.borrow_mut().take_if(|current| Rc::ptr_eq(current, &shared));
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::sync::Semaphore;

    use super::*;
    use crate::dns::wire::{NameRef, RecordType, build_query};

    const FOREVER: Duration = Duration::from_hours(1);

    struct Server {
        /// Each handshake takes a permit.
        handshakes: Semaphore,
        dials: Cell<usize>,
        /// How many of the next queries find their connection dead.
        failures: Cell<usize>,
    }

    struct Echo(Rc<Server>);

    impl StreamConnection for Echo {
        fn is_closed(&self) -> bool {
            false
        }

        async fn ask(&self, query: &[u8]) -> Result<Vec<u8>, AskError> {
            assert_eq!(header::id(query), 0);
            if self.0.failures.replace(self.0.failures.get().saturating_sub(1)) > 0 {
                return Err(AskError::Connection(io::ErrorKind::ConnectionReset.into()));
            }
            let mut reply = query.to_vec();
            header::set_flag(&mut reply, Flag::Response, true);
            Ok(reply)
        }
    }

    fn connect(handshakes: usize, expire: Duration) -> (Rc<Server>, Multiplexer<Echo>) {
        let handshakes = Semaphore::new(handshakes);
        let server = Rc::new(Server { handshakes, dials: 0.into(), failures: 0.into() });
        let dial = Dial { address: ([127, 0, 0, 1], 0).into(), source: None, tls: None, expire };
        let dialled = server.clone();
        let multiplexer = Multiplexer::new(dial, move |_| {
            let server = dialled.clone();
            async move {
                server.dials.update(|dials| dials + 1);
                server.handshakes.acquire().await.unwrap().forget();
                Ok(Echo(server))
            }
        });
        (server, multiplexer)
    }

    async fn ask(multiplexer: &Multiplexer<Echo>, id: u16) -> io::Result<u16> {
        let mut query = build_query(NameRef::ROOT, RecordType::NS);
        header::set_id(&mut query, id);
        multiplexer.exchange(query, Lane::Shared).await.map(|reply| header::id(&reply))
    }

    #[tokio::test(flavor = "local")]
    async fn queries_share_a_handshake_that_outlives_the_one_that_began_it() {
        let (server, multiplexer) = connect(0, FOREVER);
        assert!(ask(&multiplexer, 1).now_or_never().is_none());
        server.handshakes.add_permits(1);
        let ids = join_all([2, 3].map(|id| ask(&multiplexer, id))).await;
        assert_eq!(ids.into_iter().flatten().collect::<Vec<_>>(), [2, 3]);
        assert_eq!(server.dials.get(), 1);
    }

    #[tokio::test(flavor = "local")]
    async fn a_dead_connection_is_replaced_once_for_each_query() {
        let (server, multiplexer) = connect(9, FOREVER);
        server.failures.set(1);
        assert_eq!(ask(&multiplexer, 1).await.unwrap(), 1);
        server.failures.set(9);
        assert_eq!(ask(&multiplexer, 2).await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(server.dials.get(), 3);
    }

    #[tokio::test(flavor = "local")]
    async fn an_idle_connection_is_closed_without_another_query() {
        let (_server, multiplexer) = connect(1, Duration::ZERO);
        ask(&multiplexer, 1).await.unwrap();
        let closed = async {
            while multiplexer.current.borrow().is_some() {
                sleep(MIN_IDLE_CHECK).await;
            }
        };
        timeout(Duration::from_secs(30), closed).await.unwrap();
    }
}
