//! One HTTP socket, and the limits that keep its clients from costing DNS anything.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::anyhow;
use arc_swap::ArcSwap;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use super::pages::{Pages, ServedPaths};
use crate::server::connections::{Account, Connections, Limits, tls};
use crate::server::listen::sockets::on_supported_family;
use crate::support::log::{info, warning};

/// Only TLS connections can reach the limit on bytes. hyper's buffers count as full from the start.
const LIMITS: Limits = Limits { connections: 32, bytes: 2 << 20, bytes_each: 2 * MAX_REQUEST };
const BACKLOG: u32 = 128;
const MAX_REQUEST: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// The life of a connection, which carries one request. It is Prometheus's default scrape timeout.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const BIND_PAUSE: Duration = Duration::from_secs(1);

/// `None` if a port for metrics is taken, which is no reason to go without DNS. An error names the
/// directive, and says how to fix it.
pub fn bind(
    address: SocketAddr,
    paths: &ServedPaths,
) -> anyhow::Result<Option<std::net::TcpListener>> {
    let (port, directive) = (address.port(), paths.directive());
    let bound = match on_supported_family(address, listen) {
        Err(error) if paths.metrics && error.kind() == io::ErrorKind::AddrInUse => Ok(None),
        other => other.map(Some),
    };
    bound.map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::AddrInUse => format!(
                "; `ss -ltnp 'sport = :{port}'` shows which program has it: stop that, or give \
                 `{directive}` another port"
            ),
            io::ErrorKind::AddrNotAvailable => format!(
                "; no interface has that address: add it, or write `{directive} :{port}` for all"
            ),
            io::ErrorKind::PermissionDenied => {
                "; use a port above 1023, or grant CAP_NET_BIND_SERVICE".to_owned()
            }
            _ => String::new(),
        };
        anyhow!("plugin/{directive}: cannot listen on {address}: {error}{fix}")
    })
}

fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    // Lets a new instance start beside the old one during an upgrade.
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?.into_std()
}

pub fn port_is_taken(address: SocketAddr) -> String {
    format!(
        "metrics are not served until {address} is free; `ss -ltnp 'sport = :{}'` shows which \
         program has it: stop that, or give `prometheus` another port",
        address.port()
    )
}

async fn bind_when_free(address: SocketAddr) -> Arc<std::net::TcpListener> {
    warning!("plugin/prometheus: {}", port_is_taken(address));
    loop {
        sleep(BIND_PAUSE).await;
        if let Ok(socket) = on_supported_family(address, listen) {
            info!("plugin/prometheus: now listening on {address}");
            return socket.into();
        }
    }
}

pub async fn serve(
    address: SocketAddr,
    socket: Arc<OnceLock<Arc<std::net::TcpListener>>>,
    paths: Arc<ArcSwap<ServedPaths>>,
    pages: Arc<Pages>,
) {
    let bound = match socket.get() {
        Some(bound) => bound.clone(),
        None => bind_when_free(address).await,
    };
    let socket = match socket.get_or_init(|| bound).try_clone().and_then(TcpListener::from_std) {
        Ok(socket) => socket,
        Err(error) => {
            return warning!("plugin/{}: cannot serve: {error}", paths.load().directive());
        }
    };
    // Refusing newcomers instead would let idle connections fail a liveness probe.
    let connections = Arc::new(Connections::new(LIMITS));
    let mut failing = false;
    loop {
        let accepted = socket.accept().await;
        let paths = paths.load_full();
        let was_failing = std::mem::replace(&mut failing, accepted.is_err());
        match accepted {
            Ok((stream, peer)) => {
                if was_failing {
                    info!("plugin/{}: accepting connections again", paths.directive());
                }
                if !paths.admits(peer.ip().to_canonical()) {
                    continue;
                }
                let admitted = connections.admit(peer.ip().to_canonical());
                let connection = handshake(stream, paths, pages.clone(), admitted.account.clone());
                tokio::spawn(admitted.during(timeout(CONNECTION_TIMEOUT, connection)));
                // Its request has probably arrived: serve it before a newcomer can evict it.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                if !was_failing {
                    warning!("plugin/{}: cannot accept a connection: {error}", paths.directive());
                }
                // Descriptors have probably run out, and the connection stays in the queue.
                sleep(ACCEPT_PAUSE).await;
                connections.evict_one();
            }
        }
    }
}

async fn handshake(
    stream: TcpStream,
    paths: Arc<ServedPaths>,
    pages: Arc<Pages>,
    account: Arc<Account>,
) {
    let Some(config) = paths.tls.clone() else { return answer(stream, &paths, &pages).await };
    if let Ok(stream) = tls::accept(config, stream, account).await {
        answer(stream, &paths, &pages).await;
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, paths: &ServedPaths, pages: &Pages) {
    let service = service_fn(|request: http::Request<_>| {
        std::future::ready(Ok::<_, Infallible>(pages.respond(paths, request.uri().path())))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_REQUEST)
        // Without this, hyper may copy the whole page for the connection.
        .writev(true)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    // A client's malformed request is not worth a log line.
    let _ = connection.await;
}
