//! One HTTP socket, and the limits that keep its clients from costing DNS anything.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use arc_swap::ArcSwap;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::pages::{Pages, Site};
use crate::log::{info, warning};

const MAX_CONNECTIONS: usize = 32;
const BACKLOG: u32 = 128;
const MAX_REQUEST: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// The life of a connection, which carries one request. It is Prometheus's default scrape timeout.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A failure is explained as the fault of `directive`, with its cure.
pub fn bind(address: SocketAddr, directive: &str) -> anyhow::Result<TcpListener> {
    let port = address.port();
    let bound = match listen(address) {
        // A host without IPv6 still has a wildcard.
        Err(error) if address.ip().is_unspecified() && error.kind() != io::ErrorKind::AddrInUse => {
            listen((Ipv4Addr::UNSPECIFIED, port).into())
        }
        bound => bound,
    };
    bound.map_err(|error| {
        let cure = match error.kind() {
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
        anyhow!("plugin/{directive}: cannot listen on {address}: {error}{cure}")
    })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    // Lets a new instance start beside the old one during an upgrade.
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(socket: TcpListener, site: Arc<ArcSwap<Site>>, pages: Arc<Pages>) {
    let mut connections = Connections::default();
    let mut failing = false;
    loop {
        let accepted = socket.accept().await;
        let site = site.load_full();
        let was_failing = std::mem::replace(&mut failing, accepted.is_err());
        match accepted {
            Ok((stream, peer)) => {
                if was_failing {
                    info!("plugin/{}: accepting connections again", site.directive());
                }
                if connections.count() >= MAX_CONNECTIONS {
                    connections.evict();
                }
                let conversation = timeout(CONNECTION_TIMEOUT, greet(stream, site, pages.clone()));
                connections.0.push((peer.ip(), tokio::spawn(async { _ = conversation.await })));
                // Its request has probably arrived: serve it before a newcomer can evict it.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                if !was_failing {
                    warning!("plugin/{}: cannot accept a connection: {error}", site.directive());
                }
                // Descriptors have probably run out, and the connection stays in the queue.
                sleep(ACCEPT_PAUSE).await;
                connections.evict();
            }
        }
    }
}

/// The open connections with their clients' addresses, oldest first.
#[derive(Default)]
struct Connections(Vec<(IpAddr, JoinHandle<()>)>);

impl Connections {
    fn count(&mut self) -> usize {
        self.0.retain(|(_, task)| !task.is_finished());
        self.0.len()
    }

    /// Closes the oldest connection of the client that has most. Refusing newcomers instead would
    /// let idle connections fail a liveness probe.
    fn evict(&mut self) {
        let indices = (0..self.count()).rev();
        let held_by = |client| self.0.iter().filter(|(peer, _)| *peer == client).count();
        if let Some(index) = indices.max_by_key(|&index| held_by(self.0[index].0)) {
            self.0.remove(index).1.abort();
        }
    }
}

async fn greet(stream: TcpStream, site: Arc<Site>, pages: Arc<Pages>) {
    let Some(tls) = site.tls.clone() else { return answer(stream, &site, &pages).await };
    if let Ok(stream) = TlsAcceptor::from(tls).accept(stream).await {
        answer(stream, &site, &pages).await;
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, site: &Site, pages: &Pages) {
    let service = service_fn(|request: http::Request<_>| {
        std::future::ready(Ok::<_, Infallible>(pages.respond(site, request.uri().path())))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_REQUEST)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    // A client's mistakes are its own affair.
    let _ = connection.await;
}
