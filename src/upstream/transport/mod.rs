//! The ways to carry a query to one upstream. Each worker has its own sockets and connections.

mod allowance;
mod connection;
mod dial;
mod doh;
mod doq;
mod gso;
mod multiplex;
mod network;
mod pool;
mod udp;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Instant;

use ahash::AHashMap;
use rustls::pki_types::ServerName;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

pub use allowance::Allowance;

use self::connection::Connection;
use self::dial::Dial;
use self::doh::DohClient;
use self::doq::DoqClient;
use self::multiplex::{Multiplexer, StreamConnection};
use self::pool::Pool;
use self::udp::{Udp, UdpHandle};
use super::Id;
use super::server::Upstream;
use super::sources::address::Scheme;
use crate::dns::wire::Protocol;
use crate::support::task::Task;
use crate::sys::{self, RecvBatch};
pub use network::{AttemptId, Dispatch, Fault, Lane, Network, SentIdAndPort};

/// A larger reply is fetched over TCP.
pub const MAX_DATAGRAM: usize = 4096;
/// Connections stop reading while so many bytes of replies wait for the forwarder.
const MAX_QUEUED_BYTES: usize = 256 << 10;

pub struct Transports {
    pub(super) udp: Udp,
    /// The buffer for replies. `None` before its first use, and while it is being read.
    pub(super) spare_batch: Option<RecvBatch>,
    connections: AHashMap<Id, (Weak<Upstream>, Connections)>,
    allowance: Arc<Allowance>,
    events: Rc<Events>,
}

/// A worker's connections to one upstream.
enum Connections {
    Stream(Pool),
    Https(Rc<Multiplexer<DohClient>>),
    Quic(Rc<Multiplexer<DoqClient>>),
}

pub enum SendHandle {
    Udp(UdpHandle),
    Stream(Rc<Connection>, u16),
    /// Dropping it cancels the request.
    Request {
        _task: Task,
    },
    SendFailed,
}

type Event = Result<Vec<u8>, Fault>;

/// What tasks, and failed sends, have to tell the forwarder.
#[derive(Default)]
pub struct Events {
    queue: RefCell<VecDeque<(AttemptId, Event)>>,
    queued_bytes: Cell<usize>,
    notify: Notify,
}

impl Events {
    fn push(&self, attempt: AttemptId, event: Event) {
        self.queued_bytes.update(|bytes| bytes + event.as_ref().map_or(0, Vec::len));
        self.queue.borrow_mut().push_back((attempt, event));
        self.notify.notify_one();
    }

    /// Yields once if the queue is full. The task that empties it is already awake, and so runs first.
    fn poll_room(&self, context: &Context<'_>) -> Poll<()> {
        if self.queued_bytes.get() < MAX_QUEUED_BYTES {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Wakes a worker when there are datagrams or events to collect.
pub struct Arrivals {
    pub datagrams: AsyncFd<OwnedFd>,
    events: Rc<Events>,
}

impl Arrivals {
    pub async fn event(&self) {
        self.events.notify.notified().await;
    }
}

impl Transports {
    /// Must be called on a worker's runtime. `descriptors` is that worker's part of the limit.
    pub fn new(descriptors: usize, allowance: Arc<Allowance>) -> io::Result<(Self, Arrivals)> {
        let events = Rc::<Events>::default();
        let udp = Udp::new(events.clone(), descriptors)?;
        let datagrams = sys::watch_readable(udp.readiness()?)?;
        let (spare_batch, connections) = (None, AHashMap::new());
        Ok((
            Self { udp, spare_batch, connections, allowance, events: events.clone() },
            Arrivals { datagrams, events },
        ))
    }

    /// The next reply that has come on a connection, or the next failure.
    pub(super) fn next_event(&self) -> Option<(AttemptId, Event)> {
        self.events.queued_bytes.set(0);
        self.events.queue.borrow_mut().pop_front()
    }

    /// Closes the sockets and connections of upstreams that are no longer configured.
    pub fn drop_unused(&mut self) {
        self.connections.retain(|_, (upstream, _)| upstream.strong_count() > 0);
        self.udp.drop_unused();
    }

    fn try_send(&mut self, now: Instant, dispatch: &Dispatch<'_>) -> io::Result<SendHandle> {
        let &Dispatch { attempt, upstream, protocol, lane, query, .. } = dispatch;
        if protocol == Protocol::Udp {
            return self.udp.send(now, dispatch).map(SendHandle::Udp);
        }
        let link = match self.connections.entry(upstream.id) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(new) => {
                new.insert((Arc::downgrade(upstream), Connections::new(upstream)?))
            }
        };
        let events = &self.events;
        Ok(match &mut link.1 {
            Connections::Stream(pool) => {
                let connection = pool.pick(now, upstream, lane, &self.allowance, events)?;
                let is_costly = connection.is_backed_up() || query.len() > MAX_DATAGRAM;
                if is_costly && !self.allowance.has_room_for_bytes() {
                    return Err(io::Error::from_raw_os_error(libc::ENOBUFS));
                }
                let id = connection.send(now, attempt, query);
                SendHandle::Stream(connection, id)
            }
            Connections::Https(https) => request(events, https.clone(), dispatch),
            Connections::Quic(quic) => request(events, quic.clone(), dispatch),
        })
    }
}

fn request<C: StreamConnection>(
    events: &Rc<Events>,
    client: Rc<Multiplexer<C>>,
    &Dispatch { attempt, lane, query, .. }: &Dispatch<'_>,
) -> SendHandle {
    let (events, query) = (events.clone(), query.to_vec());
    let report = async move {
        events.push(attempt, client.exchange(query, lane).await.map_err(|error| fault(&error)));
    };
    SendHandle::Request { _task: Task::spawn_local(report) }
}

impl Connections {
    fn new(upstream: &Upstream) -> io::Result<Self> {
        Ok(match upstream.endpoint.scheme {
            Scheme::Dns | Scheme::Tls => Self::Stream(Pool::default()),
            Scheme::Https => {
                let method = upstream.link.doh_method;
                let open = move |dial| DohClient::open(dial, method);
                Self::Https(Multiplexer::new(dial(upstream)?, open).into())
            }
            Scheme::Quic => Self::Quic(Multiplexer::new(dial(upstream)?, DoqClient::open).into()),
        })
    }
}

fn dial(upstream: &Upstream) -> io::Result<Dial> {
    let Upstream { endpoint, link, .. } = upstream;
    let tls = || {
        let trust = match &link.trust {
            Some(trust) => trust.0.clone(),
            None => {
                Arc::new(crate::support::tls::client_config(None, None).map_err(io::Error::other)?)
            }
        };
        let name = match endpoint.server_name.as_ref().or(link.server_name.as_ref()) {
            Some(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            None => endpoint.ip.into(),
        };
        io::Result::Ok((trust, name))
    };
    Ok(Dial {
        address: upstream.endpoint.socket_address()?,
        source: link.source,
        tls: (endpoint.scheme != Scheme::Dns).then(tls).transpose()?,
        expire: link.expire,
    })
}

/// Words an error as Go does, which is what log filters expect.
fn fault(error: &io::Error) -> Fault {
    let text = error.to_string();
    Fault::Failed(match text.split_once(" (os error") {
        Some((text, _)) if error.raw_os_error().is_some() => text.to_lowercase().into(),
        _ => text.into(),
    })
}

impl Network for Transports {
    type SendHandle = SendHandle;

    fn send(&mut self, now: Instant, dispatch: Dispatch<'_>) -> SendHandle {
        self.try_send(now, &dispatch).unwrap_or_else(|error| {
            self.events.push(dispatch.attempt, Err(fault(&error)));
            SendHandle::SendFailed
        })
    }

    fn forget(&mut self, handle: SendHandle) {
        match handle {
            SendHandle::Udp(handle) => self.udp.forget(handle),
            SendHandle::Stream(connection, id) => connection.forget(id),
            SendHandle::Request { .. } | SendHandle::SendFailed => {}
        }
    }

    fn sent_id_and_port(&self, handle: &SendHandle) -> Option<SentIdAndPort> {
        match handle {
            SendHandle::Udp(handle) => self.udp.sent_id_and_port(handle),
            SendHandle::Stream(connection, id) => {
                Some(SentIdAndPort { id: *id, port: connection.port()? })
            }
            SendHandle::Request { .. } | SendHandle::SendFailed => None,
        }
    }
}
