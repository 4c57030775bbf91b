//! DNS over HTTPS (RFC 8484).

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use data_encoding::BASE64URL_NOPAD;
use http::header::{ACCEPT, AGE, CONTENT_TYPE, HOST};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;

use super::dial::Dial;
use super::multiplex::{AskError, StreamConnection, io_error};
use crate::dns::wire::{MAX_MESSAGE, Message, RecordType};
use crate::support::task::Task;
use crate::upstream::options::DohMethod;

const PATH: &str = "/dns-query";
const MEDIA_TYPE: &str = "application/dns-message";
const HTTPS_PORT: u16 = 443;
const ALPN_HTTP2: &[u8] = b"h2";
const ALPN_HTTP1: &[u8] = b"http/1.1";
/// HTTP/1.1 carries one query at a time, so a server that lacks HTTP/2 gets several connections.
const MAX_HTTP1_CONNECTIONS: usize = 16;
const HTTP1_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct DohClient {
    authority: String,
    method: DohMethod,
    version: HttpVersion,
}

enum HttpVersion {
    Http2 { sender: http2::SendRequest<Full<Bytes>>, _driver: Task },
    Http1(Rc<Http1Pool>),
}

impl DohClient {
    pub async fn open(dial: Dial, method: DohMethod) -> io::Result<Self> {
        let authority = authority(&dial.server_name()?.to_str(), dial.address.port());
        let stream = dial.tls(&[ALPN_HTTP2, ALPN_HTTP1]).await?;
        let version = if stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2) {
            let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
            let (sender, driver) = handshake.await.map_err(io_error)?;
            HttpVersion::Http2 { sender, _driver: Task::spawn(async { drop(driver.await) }) }
        } else {
            let idle = RefCell::new(vec![Http1::over(stream).await?]);
            let permits = Arc::new(Semaphore::new(MAX_HTTP1_CONNECTIONS));
            HttpVersion::Http1(Rc::new(Http1Pool { dial, idle, permits }))
        };
        Ok(Self { authority, method, version })
    }

    fn request(&self, query: &[u8]) -> http::Result<Request<Full<Bytes>>> {
        let request = Request::builder().header(ACCEPT, MEDIA_TYPE);
        let (request, origin) = match self.version {
            HttpVersion::Http2 { .. } => (request, format!("https://{}", self.authority)),
            HttpVersion::Http1(_) => (request.header(HOST, &self.authority), String::new()),
        };
        match self.method {
            DohMethod::Get => request
                .uri(format!("{origin}{PATH}?dns={}", BASE64URL_NOPAD.encode(query)))
                .body(Full::default()),
            DohMethod::Post => request
                .method("POST")
                .uri(format!("{origin}{PATH}"))
                .header(CONTENT_TYPE, MEDIA_TYPE)
                .body(query.to_vec().into()),
        }
    }
}

impl StreamConnection for DohClient {
    fn is_closed(&self) -> bool {
        matches!(&self.version, HttpVersion::Http2 { sender, .. } if sender.is_closed())
    }

    async fn ask(&self, query: &[u8]) -> Result<Vec<u8>, AskError> {
        let request = self.request(query).map_err(|error| AskError::Query(io_error(error)))?;
        match &self.version {
            HttpVersion::Http2 { sender, .. } => {
                read_reply(sender.clone().send_request(request).await.map_err(disconnected)?).await
            }
            HttpVersion::Http1(pool) => pool.clone().ask(request).await,
        }
    }
}

struct Http1Pool {
    dial: Dial,
    idle: RefCell<Vec<Http1>>,
    permits: Arc<Semaphore>,
}

impl Http1Pool {
    /// HTTP/1.1 can cancel a request only by closing its connection, so every cancelled attempt
    /// would cost a handshake. A request that has its permit therefore runs to completion.
    async fn ask(self: Rc<Self>, request: Request<Full<Bytes>>) -> Result<Vec<u8>, AskError> {
        let permit = self.permits.clone().acquire_owned().await;
        let running = spawn_local(async move {
            let _permit = permit;
            timeout(HTTP1_TIMEOUT, self.round_trip(request)).await
        });
        let outcome = running.await.map_err(|error| AskError::Query(io_error(error)))?;
        outcome.map_err(|late| AskError::Query(late.into()))?
    }

    async fn round_trip(&self, request: Request<Full<Bytes>>) -> Result<Vec<u8>, AskError> {
        let mut connection = self.take().await.map_err(AskError::Connection)?;
        connection.sender.ready().await.map_err(disconnected)?;
        let response = connection.sender.send_request(request).await.map_err(disconnected)?;
        let reply = read_reply(response).await?;
        self.idle.borrow_mut().push(connection);
        Ok(reply)
    }

    async fn take(&self) -> io::Result<Http1> {
        self.idle.borrow_mut().retain(|connection| !connection.sender.is_closed());
        let idle = self.idle.borrow_mut().pop();
        match idle {
            Some(connection) => Ok(connection),
            None => Http1::over(self.dial.tls(&[ALPN_HTTP1]).await?).await,
        }
    }
}

struct Http1 {
    sender: http1::SendRequest<Full<Bytes>>,
    _driver: Task,
}

impl Http1 {
    async fn over(stream: TlsStream<TcpStream>) -> io::Result<Self> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(io_error)?;
        Ok(Self { sender, _driver: Task::spawn(async { drop(driver.await) }) })
    }
}

fn disconnected(error: hyper::Error) -> AskError {
    AskError::Connection(io_error(error))
}

fn authority(host: &str, port: u16) -> String {
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    if port == HTTPS_PORT { host } else { format!("{host}:{port}") }
}

async fn read_reply(response: Response<Incoming>) -> Result<Vec<u8>, AskError> {
    let refused = |text: String| AskError::Query(io::Error::other(text));
    if !response.status().is_success() {
        return Err(refused(format!("HTTP status {}", response.status())));
    }
    let age = response.headers().get(AGE).and_then(|age| age.to_str().ok()?.parse().ok());
    let body =
        Limited::new(response.into_body(), MAX_MESSAGE).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                refused(format!("the reply is longer than {MAX_MESSAGE} bytes"))
            } else {
                AskError::Connection(io_error(&*error))
            }
        })?;
    let mut reply = Vec::from(body.to_bytes());
    if let Some(age) = age {
        subtract_age(&mut reply, age);
    }
    Ok(reply)
}

/// Subtracts the time spent in HTTP caches from every TTL (RFC 8484 section 5.1).
fn subtract_age(reply: &mut [u8], age: u32) {
    let Some(message) = Message::parse(reply).ok().filter(|message| !message.is_signed()) else {
        return;
    };
    let records: Vec<_> = message.records().filter(|r| r.rtype != RecordType::OPT).collect();
    for record in records {
        record.set_ttl(reply, record.ttl.saturating_sub(age));
    }
}

#[cfg(test)]
mod tests {
    use super::authority;

    #[test]
    fn the_authority_omits_the_default_port_and_brackets_ipv6() {
        assert_eq!(authority("dns.test", 443), "dns.test");
        assert_eq!(authority("2001:db8::1", 8443), "[2001:db8::1]:8443");
    }
}
