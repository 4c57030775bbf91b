//! DNS over QUIC (RFC 9250): accepting connections.

mod connection;
mod driver;
mod socket;

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{
    Connecting, Connection, Endpoint, EndpointConfig, Incoming, ServerConfig, TransportConfig,
};
use tokio::sync::Semaphore;

use self::driver::Drivers;
use self::socket::Socket;
use super::accept::stream_client;
use super::state::Worker;
use super::streams::Streams;
use super::tcp::MAX_PENDING;
use super::{ListenerAssignment, Release};
use crate::chain::{Client, Listener};
use crate::corefile::Scheme;
use crate::server::connections::Use;
use crate::server::heap;
use crate::support::log;

/// Handshakes from addresses that may be forged. Beyond these, a client must first prove its own.
const MAX_UNPROVEN: usize = 16;
/// They all count as this one client, so that they cannot get a real address's connections closed.
const UNPROVEN_CLIENT: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);
/// A connection with all of the handshake that a client can make it hold.
const HANDSHAKE_BYTES: usize = 128 << 10;
const CONNECTION_BYTES: usize = 32 << 10;
const BYTES_PER_ALLOWED_STREAM: usize = 80;
/// First packets that have been read, and wait for the task that accepts them.
const MAX_INCOMING: usize = 256;
const MAX_INCOMING_BYTES: u64 = 256 << 10;
/// The longest query with its length, and a byte by which to notice a longer one.
const STREAM_WINDOW: u32 = (1 << 16) + 2;
/// We close an idle connection ourselves. QUIC's own timeout would also end one that waits for a reply.
const IDLE_MARGIN: Duration = Duration::from_secs(30);

/// What a listener's connections share.
struct Server {
    worker: Worker,
    assignment: ListenerAssignment,
    socket: Arc<Socket>,
    unproven: Cell<usize>,
}

pub async fn serve(worker: Worker, assignment: ListenerAssignment) {
    let listener = assignment.listener.clone();
    if let Err(error) = accept_until_closed(worker, assignment).await {
        log::error!("cannot serve {}: {error}", listener.load().label);
    }
}

async fn accept_until_closed(worker: Worker, assignment: ListenerAssignment) -> io::Result<()> {
    let shared = assignment.sockets.udp.clone().ok_or_else(|| io::Error::other("no socket"))?;
    let (socket, drivers) = (Socket::new(shared.clone())?, Arc::<Drivers>::default());
    let reading = socket.read_from(shared.clone())?;
    let mut first = ServerConfig::with_crypto(crypto(&assignment.listener.load())?);
    first.max_incoming(MAX_INCOMING).incoming_buffer_size_total(MAX_INCOMING_BYTES);
    let endpoint = Endpoint::new_with_abstract_socket(
        EndpointConfig::default(),
        Some(first.clone()),
        socket.clone(),
        drivers.clone(),
    )?;
    drivers.take().spawn();

    let mut closing = assignment.closing.clone();
    let server = Rc::new(Server { worker, assignment, socket, unproven: Cell::new(0) });
    let mut pool = (None, None);
    loop {
        let incoming = tokio::select! {
            _ = closing.changed() => break,
            Some(incoming) = endpoint.accept() => incoming,
        };
        if !incoming.remote_address_validated() && server.unproven.get() >= MAX_UNPROVEN {
            let _ = incoming.retry();
            continue;
        }
        let listener = server.assignment.listener.load_full();
        let size = listener.limits.worker_pool_size;
        if pool.0 != size {
            pool = (size, size.map(|size| Rc::new(Semaphore::new(size))));
        }
        server.accept(incoming, configure(&first, &listener)?, &drivers, pool.1.clone());
        drop(listener);
        // Lets an evicted connection close before the next one is accepted.
        tokio::task::yield_now().await;
    }
    drop(reading);
    if *closing.borrow() == Release::Close {
        // Replies still leave through it. Once connected, it gets no share of the port's packets.
        let _ = shared.local_addr().and_then(|own| shared.connect(own));
    }
    Ok(())
}

fn crypto(listener: &Listener) -> io::Result<Arc<QuicServerConfig>> {
    let tls = listener.tls.clone().ok_or_else(|| io::Error::other("no certificate"))?;
    QuicServerConfig::try_from(tls).map(Arc::new).map_err(io::Error::other)
}

fn max_streams(listener: &Listener) -> u32 {
    listener.limits.max_streams.unwrap_or(MAX_PENDING as u32)
}

/// The settings for a new connection, which a reload may have changed since the `first`.
fn configure(first: &ServerConfig, listener: &Listener) -> io::Result<ServerConfig> {
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(max_streams(listener).into())
        .max_concurrent_uni_streams(0u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window((2 * STREAM_WINDOW).into())
        .max_idle_timeout((listener.timeouts.idle + IDLE_MARGIN).try_into().ok());
    let mut config = first.clone();
    config.crypto = crypto(listener)?;
    config.transport_config(Arc::new(transport));
    Ok(config)
}

/// A place among the [`MAX_UNPROVEN`] handshakes.
struct Unproven(Rc<Server>);

impl Unproven {
    fn new(server: &Rc<Server>) -> Self {
        server.unproven.update(|count| count + 1);
        Self(server.clone())
    }
}

impl Drop for Unproven {
    fn drop(&mut self) {
        self.0.unproven.update(|count| count - 1);
    }
}

impl Server {
    fn accept(
        self: &Rc<Self>,
        incoming: Incoming,
        config: ServerConfig,
        drivers: &Drivers,
        pool: Option<Rc<Semaphore>>,
    ) {
        let (peer, local) = (incoming.remote_address(), self.socket.local(incoming.local_ip()));
        let unproven = (!incoming.remote_address_validated()).then(|| Unproven::new(self));
        let Ok(connecting) = incoming.accept_with(Arc::new(config)) else { return };
        let server = self.clone();
        tokio::task::spawn_local(drivers.take().beside(Box::pin(async move {
            // The address of the handshake stays the client's, as a later one is not proven at once.
            let client = stream_client(Scheme::Quic, peer, local);
            let serving = Box::pin(async {
                if let Some(connection) = server.handshake(connecting, &client, unproven).await {
                    server.serve(connection, client, pool).await;
                }
            });
            select(serving, Box::pin(server.read_after_closing(local, peer))).await;
            heap::note_activity();
        })));
    }

    async fn handshake(
        &self,
        connecting: Connecting,
        client: &Client,
        unproven: Option<Unproven>,
    ) -> Option<Connection> {
        let address = if unproven.is_some() { UNPROVEN_CLIENT } else { client.peer.ip() };
        let admitted = self.worker.pool.connections.admit(address);
        admitted.account.report(Use::Tls, HANDSHAKE_BYTES);
        let (timeout, mut connection) = (self.assignment.listener.load().timeouts.read, None);
        let finishing = async {
            connection = tokio::time::timeout(timeout, connecting).await.ok().and_then(Result::ok);
        };
        admitted.during(finishing).await;
        connection
    }

    async fn serve(&self, connection: Connection, client: Client, pool: Option<Rc<Semaphore>>) {
        let ListenerAssignment { listener, closing, .. } = &self.assignment;
        let bytes =
            CONNECTION_BYTES + BYTES_PER_ALLOWED_STREAM * max_streams(&listener.load()) as usize;
        let admitted = self.worker.pool.connections.admit(client.peer.ip());
        let streams =
            Streams::new(self.worker.clone(), listener.clone(), client, admitted.account.clone());
        admitted.during(connection::serve(connection, streams, pool, bytes, closing.clone())).await;
    }

    /// Once the listener has closed, its socket may be another process's, which would get this
    /// connection's packets. A socket of the connection's own takes them first. Never returns.
    async fn read_after_closing(&self, local: SocketAddr, peer: SocketAddr) {
        let _ = self.assignment.closing.clone().changed().await;
        // Without it replies still leave, and only the client's further packets are lost.
        let _reading = self.socket.read_only_from(local, peer);
        std::future::pending().await
    }
}
