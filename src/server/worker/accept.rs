//! Accepting TCP, TLS and HTTPS connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::state::Worker;
use super::streams::Streams;
use super::tcp::TcpConnection;
use super::{ListenerAssignment, Release, https};
use crate::chain::{Client, Listener};
use crate::corefile::Scheme;
use crate::dns::wire::Protocol;
use crate::server::connections::{Account, Connections, tls};
use crate::server::heap;
use crate::support::log;
use crate::sys;

/// The kernel would otherwise hold megabytes for each client that does not read.
const MAX_UNSENT_IN_KERNEL: u32 = 64 << 10;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(20);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub async fn serve(worker: Worker, assignment: ListenerAssignment) {
    let ListenerAssignment { listener, connections, sockets, closing } = assignment;
    let Some(socket) = sockets.tcp else { return };
    let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_IN_KERNEL);
    let socket = match socket.try_clone().and_then(TcpListener::from_std) {
        Ok(socket) => socket,
        Err(error) => return log::error!("cannot serve {}: {error}", listener.load().label),
    };
    let mut last_warning = None::<Instant>;
    loop {
        match socket.accept().await {
            Ok((stream, peer)) => {
                let admitted = worker.pool.connections.admit(peer.ip().to_canonical());
                let (account, closing) = (admitted.account.clone(), closing.clone());
                let task = handle(
                    worker.clone(),
                    listener.clone(),
                    connections.clone(),
                    stream,
                    peer,
                    account,
                    closing,
                );
                let connection = admitted.during(task);
                tokio::task::spawn_local(connection.map(|()| heap::note_activity()));
                // Lets an evicted connection close before the next one is accepted.
                tokio::task::yield_now().await;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
                    last_warning = Some(Instant::now());
                    log::warning!(
                        "cannot accept a connection on {}: {error}",
                        listener.load().label
                    );
                }
                if sys::is_out_of_descriptors(&error) {
                    worker.pool.connections.evict_one();
                }
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn handle(
    worker: Worker,
    listener: Arc<ArcSwap<Listener>>,
    connections: Arc<Connections>,
    stream: TcpStream,
    peer: SocketAddr,
    account: Arc<Account>,
    closing: watch::Receiver<Release>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (scheme, config, timeout, limit) = {
        let listener = listener.load();
        (
            listener.scheme,
            listener.tls.clone(),
            listener.timeouts.read,
            listener.limits.max_connections,
        )
    };
    let client = stream_client(scheme, peer, stream.local_addr()?);
    match scheme {
        Scheme::Dns => {
            TcpConnection::new(worker, listener, stream, client, account).run(closing).await
        }
        // TLS needs several kilobytes of state, which plain connections should not carry.
        Scheme::Tls => {
            Box::pin(async {
                let config = config.ok_or_else(|| io::Error::other("no certificate"))?;
                let handshake = tls::accept(config, stream, account.clone());
                let stream = tokio::time::timeout(timeout, handshake).await??;
                TcpConnection::new(worker, listener, stream, client, account).run(closing).await
            })
            .await
        }
        Scheme::Https => {
            let admitted = connections.admit_within(client.peer.ip(), limit.unwrap_or(usize::MAX));
            let connection = Box::pin(async move {
                let Some(config) = config else {
                    let streams = Streams::new(worker, listener, client, account);
                    return https::serve_http1(streams, Box::new(stream), closing).await;
                };
                let handshake = tls::accept(config, stream, account.clone());
                let Ok(Ok(stream)) = tokio::time::timeout(timeout, handshake).await else { return };
                let streams = Streams::new(worker, listener, client, account);
                match stream.is_http2() {
                    true => https::serve_http2(streams, Box::new(stream), closing).await,
                    false => https::serve_http1(streams, Box::new(stream), closing).await,
                }
            });
            admitted.during(connection).await;
            Ok(())
        }
        Scheme::Quic => Err(io::Error::other("QUIC has no TCP socket")),
    }
}

pub fn stream_client(scheme: Scheme, peer: SocketAddr, local: SocketAddr) -> Client {
    let canonical =
        |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    Client {
        peer: canonical(peer),
        local: canonical(local),
        protocol: Protocol::Tcp,
        scheme,
        received: Instant::now(),
        clock: None,
    }
}
