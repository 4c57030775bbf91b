//! One authenticated HTTP connection to an API server.
//!
//! The kube crate supplies the credentials and the TLS settings. Its own client is not used here,
//! because it resolves names through the system and cannot tell a dead connection from a quiet one.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Config;
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::access::flatten;
use super::saved::Saved;
use super::{Access, resolve_api_host};
use crate::support::task::Task;

/// The wait for a kubeconfig's `exec` program. One that hangs cannot be ended from here, so their
/// number is limited too.
const CREDENTIALS_PATIENCE: Duration = Duration::from_secs(30);
const MAX_PROGRAMS: usize = 16;
/// The wait for each address to accept a connection and finish the TLS handshake.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// A connection that has been quiet for this long is pinged, and dropped if the reply is late.
const QUIET_PERIOD: Duration = Duration::from_secs(10);
const PING_PATIENCE: Duration = Duration::from_secs(5);
/// How much the server may send ahead of what has been parsed.
const RECEIVE_WINDOW: u32 = 1 << 19;
const HTTP2: &[u8] = b"h2";
const AGENT: &str = concat!("unloop/", env!("CARGO_PKG_VERSION"));

pub struct Connection {
    url: Uri,
    headers: HeaderMap,
    sender: Sender,
    _driver: Task,
}

enum Sender {
    Http1(http1::SendRequest<Empty<Bytes>>),
    Http2(http2::SendRequest<Empty<Bytes>>),
}

impl Connection {
    /// Reads the credentials afresh, so that rotated tokens and certificates are picked up.
    pub async fn open(access: &Access, state_dir: &Path) -> Result<Self> {
        let dialer = timeout(CREDENTIALS_PATIENCE, Dialer::prepare(access.clone())).await;
        let dialer = dialer.map_err(|_| {
            anyhow!("no credentials within {CREDENTIALS_PATIENCE:?}: does the kubeconfig's `exec` program hang?")
        })??;
        let url = dialer.url.to_string();
        let reaching = dialer.connect(state_dir).await;
        reaching.with_context(|| format!("no connection to {}", url.trim_end_matches('/')))
    }

    /// The server's host and port.
    pub fn authority(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }

    /// Asks for a path and query. The previous response must have been read to its end.
    pub async fn get(&mut self, target: &Uri) -> Result<Response<Incoming>> {
        let mut request = Request::new(Empty::new());
        *request.headers_mut() = self.headers.clone();
        let path = format!("{}{target}", self.url.path().trim_end_matches('/'));
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                *request.uri_mut() = path.parse()?;
                let host = self.url.authority().map_or("", |authority| authority.as_str());
                request.headers_mut().insert(HOST, host.parse()?);
                sender.ready().await?;
                sender.send_request(request).await
            }
            Sender::Http2(sender) => {
                let mut parts = self.url.clone().into_parts();
                parts.path_and_query = Some(path.parse()?);
                *request.uri_mut() = Uri::from_parts(parts)?;
                sender.ready().await?;
                sender.send_request(request).await
            }
        };
        response.map_err(flatten)
    }

    /// Whether the other end has closed it, as an HTTP/1 proxy may after each response.
    pub async fn is_spent(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_err(),
            Sender::Http2(sender) => sender.ready().await.is_err(),
        }
    }
}

struct Dialer {
    url: Uri,
    host: String,
    port: u16,
    headers: HeaderMap,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialer {
    async fn prepare(access: Access) -> Result<Self> {
        static PROGRAMS: Semaphore = Semaphore::const_new(MAX_PROGRAMS);
        let config = spawn_blocking(move || access.config()).await??;
        let turn = match config.auth_info.exec {
            Some(_) => Some(PROGRAMS.acquire().await?),
            None => None,
        };
        spawn_blocking(move || {
            let _turn = turn;
            Self::new(&config)
        })
        .await?
    }

    fn new(config: &Config) -> Result<Self> {
        if config.proxy_url.is_some() {
            bail!("a kubeconfig's `proxy-url` is not supported");
        }
        let url = config.cluster_url.clone();
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let (tls, default_port) = match url.scheme_str() {
            Some("https") => (Some(tls(config, &host)?), 443),
            Some("http") => (None, 80),
            _ => bail!("the server's address, {url}, must start with https:// or http://"),
        };
        let port = url.port_u16().unwrap_or(default_port);
        // As with kubectl, credentials are never sent in the clear.
        let mut headers = if tls.is_some() { credentials(config)? } else { HeaderMap::new() };
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        Ok(Self { url, host, port, headers, tls })
    }

    async fn connect(&self, state_dir: &Path) -> Result<Connection> {
        if let Ok(address) = self.host.parse() {
            return self.connect_to_any(&[address]).await;
        }
        let saved = Saved::new(state_dir, &format!("{}.addresses", self.host));
        match resolve_api_host::addresses(&self.host).await {
            Ok(addresses) => {
                let connection = self.connect_to_any(&addresses).await?;
                saved.store(&addresses).await;
                Ok(connection)
            }
            Err(error) => self.connect_to_any(&saved.load()).await.map_err(|_| error.into()),
        }
    }

    async fn connect_to_any(&self, addresses: &[IpAddr]) -> Result<Connection> {
        let mut first_error = None;
        for &address in addresses {
            let attempt = timeout(CONNECT_PATIENCE, self.connect_to((address, self.port).into()));
            let error = match attempt.await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => error,
                Err(_) => anyhow!("no reply within {CONNECT_PATIENCE:?}"),
            };
            first_error.get_or_insert(error);
        }
        Err(first_error.unwrap_or_else(|| anyhow!("it has no address")))
    }

    async fn connect_to(&self, address: SocketAddr) -> Result<Connection> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        // HTTP/1 has no pings of its own.
        let keepalive = TcpKeepalive::new().with_time(QUIET_PERIOD).with_interval(PING_PATIENCE);
        SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        let (sender, driver) = match &self.tls {
            None => speak_http1(stream).await?,
            Some((connector, name)) => {
                let stream = connector.connect(name.clone(), stream).await?;
                match stream.get_ref().1.alpn_protocol() {
                    Some(HTTP2) => speak_http2(stream).await?,
                    _ => speak_http1(stream).await?,
                }
            }
        };
        let (url, headers) = (self.url.clone(), self.headers.clone());
        Ok(Connection { url, headers, sender, _driver: driver })
    }
}

fn tls(config: &Config, host: &str) -> Result<(TlsConnector, ServerName<'static>)> {
    let mut tls = config.rustls_client_config().map_err(flatten)?;
    tls.alpn_protocols = vec![HTTP2.to_vec(), b"http/1.1".to_vec()];
    let name = config.tls_server_name.as_deref().unwrap_or(host);
    let name = ServerName::try_from(name).with_context(|| format!("{name} is not a host name"))?;
    Ok((Arc::new(tls).into(), name.to_owned()))
}

/// The headers that the kube crate's layers add to a request. Only for a thread that may block.
fn credentials(config: &Config) -> Result<HeaderMap> {
    let layers = ServiceBuilder::new()
        .option_layer(config.auth_layer().map_err(flatten)?)
        .layer(config.extra_headers_layer().map_err(flatten)?)
        .map_err(|never: Infallible| BoxError::from(never))
        .service_fn(async |request: Request<Empty<Bytes>>| {
            Ok(Response::new(request.into_parts().0.headers))
        });
    let response = tokio::runtime::Handle::current().block_on(layers.oneshot(Request::default()));
    response.map(Response::into_body).map_err(anyhow::Error::from_boxed)
}

async fn speak_http1(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<(Sender, Task)> {
    let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
    Ok((Sender::Http1(sender), Task::spawn(async { drop(driver.await) })))
}

async fn speak_http2(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<(Sender, Task)> {
    let (sender, driver) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(QUIET_PERIOD)
        .keep_alive_timeout(PING_PATIENCE)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(RECEIVE_WINDOW)
        .initial_connection_window_size(RECEIVE_WINDOW)
        .handshake(TokioIo::new(stream))
        .await?;
    Ok((Sender::Http2(sender), Task::spawn(async { drop(driver.await) })))
}
