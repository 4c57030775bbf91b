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
pub use doh::DohMethod;

use self::connection::Connection;
use self::dial::Dial;
use self::doh::Https;
use self::doq::Quic;
use self::pool::Pool;
use self::udp::{Udp, UdpHandle};
use super::Id;
use super::forwarder::Forwarder;
use super::server::Upstream;
use super::sources::address::Scheme;
use crate::dns::wire::{Protocol, header};
use crate::support::task::Task;
use crate::sys::{self, RecvBatch};
pub use network::{AttemptId, Dispatch, Fault, Lane, Network, SentIdAndPort};

/// A larger reply is fetched over TCP.
const MAX_DATAGRAM: usize = 4096;
/// Connections stop reading while so many bytes of replies wait for the forwarder.
const MAX_QUEUED_BYTES: usize = 256 << 10;

pub struct Transports {
    udp: Udp,
    /// `None` while it is being read from.
    received: Option<RecvBatch>,
    links: AHashMap<Id, (Weak<Upstream>, Link)>,
    allowance: Arc<Allowance>,
    events: Rc<Events>,
}

/// A worker's connections to one upstream.
enum Link {
    Stream(Pool),
    Https(Rc<Https>),
    Quic(Rc<Quic>),
}

pub struct SendHandle(Carrier);

enum Carrier {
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
struct Events {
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

    fn pop(&self) -> Option<(AttemptId, Event)> {
        self.queued_bytes.set(0);
        self.queue.borrow_mut().pop_front()
    }

    /// The task that empties the queue has been woken already, and so runs before the caller does again.
    fn poll_room(&self, context: &Context<'_>) -> Poll<()> {
        if self.queued_bytes.get() < MAX_QUEUED_BYTES {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Tells a worker when to call [`Forwarder::collect_datagrams`] and [`Forwarder::collect_events`].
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
        let (received, links) = (Some(RecvBatch::new(MAX_DATAGRAM)), AHashMap::new());
        Ok((
            Self { udp, received, links, allowance, events: events.clone() },
            Arrivals { datagrams, events },
        ))
    }

    fn try_send(&mut self, now: Instant, dispatch: &Dispatch<'_>) -> io::Result<Carrier> {
        let &Dispatch { attempt, upstream, protocol, lane, query, .. } = dispatch;
        if protocol == Protocol::Udp {
            return self.udp.send(now, dispatch).map(Carrier::Udp);
        }
        let link = match self.links.entry(upstream.id) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(new) => {
                new.insert((Arc::downgrade(upstream), Link::new(upstream)?))
            }
        };
        let events = &self.events;
        Ok(match &mut link.1 {
            Link::Stream(pool) => {
                let connection = pool.pick(now, upstream, lane, &self.allowance, events)?;
                let is_costly = connection.is_backed_up() || query.len() > MAX_DATAGRAM;
                if is_costly && !self.allowance.has_room_for_bytes() {
                    return Err(io::Error::from_raw_os_error(libc::ENOBUFS));
                }
                let id = connection.send(now, attempt, query);
                Carrier::Stream(connection, id)
            }
            Link::Https(https) => {
                let (https, query) = (https.clone(), query.to_vec());
                request(events, attempt, async move { https.exchange(&query, lane).await })
            }
            Link::Quic(quic) => {
                let (quic, query) = (quic.clone(), query.to_vec());
                request(events, attempt, async move { quic.exchange(&query, lane).await })
            }
        })
    }
}

fn request(
    events: &Rc<Events>,
    attempt: AttemptId,
    exchange: impl Future<Output = io::Result<Vec<u8>>> + 'static,
) -> Carrier {
    let events = events.clone();
    let report = async move { events.push(attempt, exchange.await.map_err(|error| fault(&error))) };
    Carrier::Request { _task: Task::spawn_local(report) }
}

impl Link {
    fn new(upstream: &Upstream) -> io::Result<Self> {
        Ok(match upstream.endpoint.scheme {
            Scheme::Dns | Scheme::Tls => Self::Stream(Pool::default()),
            Scheme::Https => {
                Self::Https(Https::new(dial(upstream)?, upstream.link.doh_method).into())
            }
            Scheme::Quic => Self::Quic(Quic::new(dial(upstream)?).into()),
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
        SendHandle(self.try_send(now, &dispatch).unwrap_or_else(|error| {
            self.events.push(dispatch.attempt, Err(fault(&error)));
            Carrier::SendFailed
        }))
    }

    fn forget(&mut self, handle: SendHandle) {
        match handle.0 {
            Carrier::Udp(handle) => self.udp.forget(handle),
            Carrier::Stream(connection, id) => connection.forget(id),
            Carrier::Request { .. } | Carrier::SendFailed => {}
        }
    }

    fn sent_id_and_port(&self, handle: &SendHandle) -> Option<SentIdAndPort> {
        match &handle.0 {
            Carrier::Udp(handle) => self.udp.sent_id_and_port(handle),
            Carrier::Stream(connection, id) => {
                Some(SentIdAndPort { id: *id, port: connection.port()? })
            }
            Carrier::Request { .. } | Carrier::SendFailed => None,
        }
    }
}

impl<W> Forwarder<W, Transports> {
    /// Sends the datagrams that have been queued, in one batch for each upstream.
    pub fn flush(&mut self, now: Instant) {
        self.network.udp.flush(now);
    }

    /// Reads from the sockets that have replies. Says whether there may be more.
    pub fn collect_datagrams(&mut self, now: Instant) -> bool {
        let mut received =
            self.network.received.take().unwrap_or_else(|| RecvBatch::new(MAX_DATAGRAM));
        let (ready, mut has_more) = self.network.udp.ready_sockets();
        for socket in ready {
            has_more |= self.network.udp.receive(socket, &mut received);
            for datagram in received.iter() {
                if let Some(attempt) =
                    self.network.udp.note_reply(socket, header::id(datagram.bytes))
                {
                    self.on_reply(now, attempt, datagram.bytes, datagram.cut_off);
                }
            }
        }
        self.network.received = Some(received);
        has_more
    }

    pub fn collect_events(&mut self, now: Instant) {
        while let Some((attempt, event)) = self.network.events.pop() {
            match event {
                Ok(reply) => self.on_reply(now, attempt, &reply, false),
                Err(fault) => self.on_fault(now, attempt, fault),
            }
        }
    }

    /// Lets go of the sockets and connections of upstreams that are no longer configured.
    pub fn drop_unused(&mut self) {
        self.network.links.retain(|_, (upstream, _)| upstream.strong_count() > 0);
        self.network.udp.drop_unused();
    }
}
