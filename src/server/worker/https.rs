//! DNS over HTTPS (RFC 8484), on HTTP/2 and HTTP/1.1.

use std::convert::Infallible;
use std::pin::Pin;

use bytes::Buf;
use data_encoding::BASE64URL_NOPAD;
use futures_util::future::LocalBoxFuture;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use super::Release;
use super::streams::{Stage, Stream, Streams, Tasks};
use super::tcp::MAX_PENDING;
use crate::cache::lifetime::lowest_ttl;
use crate::dns::wire::{Message, Query};
use crate::support::metrics::{Counter, Family};

const PATH: &str = "/dns-query";
/// The request line and headers. A query that needs more goes by POST.
const MAX_HEAD: usize = 16 << 10;
const MAX_QUERY: usize = u16::MAX as usize;
const MAX_AGE: u32 = 3600;
/// hyper's buffers, which count as full from the start, and for HTTP/2 the header tables.
const HTTP1_BYTES: usize = 24 << 10;
const HTTP2_BYTES: usize = 48 << 10;
/// HTTP/2's own default. hyper's is a megabyte.
const WINDOW: u32 = 65_535;

static RESPONSES: Family<Counter> = Family::counter(
    "coredns_dns_https_responses_total",
    "Responses over HTTPS, by their HTTP status.",
    &["server", "status"],
);

/// One type for TLS and plain TCP, so that the binary holds hyper's server only once.
pub trait Io: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

pub async fn serve_http1(streams: Streams, io: Box<dyn Io>, closing: watch::Receiver<Release>) {
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_buf_size(MAX_HEAD)
        // Without this, hyper copies the reply to a buffer that no limit counts.
        .writev(true)
        .half_close(true)
        .serve_connection(TokioIo::new(io), Service(streams.clone()));
    let first_wait = streams.timeouts().read;
    let _ = streams
        .run(closing, HTTP1_BYTES, first_wait, &Tasks::default(), &mut |context, stage| {
            if let Stage::Ending { .. } = stage {
                Pin::new(&mut connection).graceful_shutdown();
            }
            Pin::new(&mut connection).poll(context).map(drop)
        })
        .await;
}

pub async fn serve_http2(streams: Streams, io: Box<dyn Io>, closing: watch::Receiver<Release>) {
    let tasks = Tasks::default();
    let mut connection = http2::Builder::new(tasks.clone())
        .max_concurrent_streams(MAX_PENDING as u32)
        .max_header_list_size(MAX_HEAD as u32)
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .serve_connection(TokioIo::new(io), Service(streams.clone()));
    // Browsers connect before they have anything to ask.
    let first_wait = streams.timeouts().idle;
    let _ = streams
        .run(closing, HTTP2_BYTES, first_wait, &tasks, &mut |context, stage| {
            if let Stage::Ending { .. } = stage {
                Pin::new(&mut connection).graceful_shutdown();
            }
            Pin::new(&mut connection).poll(context).map(drop)
        })
        .await;
}

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, future: F) {
        self.spawn(Box::pin(future));
    }
}

struct Service(Streams);

impl hyper::service::Service<Request<Incoming>> for Service {
    type Response = Response<Full<Payload>>;
    type Error = Infallible;
    type Future = LocalBoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        // The headers are dropped here, because nothing counts their memory.
        let (stream, source) = (self.0.open(), QuerySource::of(request));
        if let Ok(QuerySource::Url(packet)) = &source {
            stream.note_size(packet.capacity());
        }
        Box::pin(async move {
            let outcome = async { answer(&stream, source?).await }.await;
            Ok(respond(stream, outcome))
        })
    }
}

enum QuerySource {
    Url(Vec<u8>),
    Body(Incoming),
}

impl QuerySource {
    fn of(request: Request<Incoming>) -> Result<Self, StatusCode> {
        match *request.method() {
            _ if request.uri().path() != PATH => Err(StatusCode::NOT_FOUND),
            Method::GET => request
                .uri()
                .query()
                .and_then(dns_parameter)
                .map(Self::Url)
                .ok_or(StatusCode::BAD_REQUEST),
            Method::POST => Ok(Self::Body(request.into_body())),
            _ => Err(StatusCode::BAD_REQUEST),
        }
    }
}

fn dns_parameter(parameters: &str) -> Option<Vec<u8>> {
    let mut values = parameters.split('&').filter_map(|pair| pair.strip_prefix("dns="));
    let only = values.next().filter(|_| values.next().is_none())?;
    BASE64URL_NOPAD.decode(&percent_decode_str(only).collect::<Vec<_>>()).ok()
}

/// The reply, and the seconds for which it may be kept.
async fn answer(stream: &Stream, source: QuerySource) -> Result<(Vec<u8>, u32), StatusCode> {
    let packet = match source {
        QuerySource::Url(packet) => packet,
        QuerySource::Body(body) => read_body(stream, body).await.ok_or(StatusCode::BAD_REQUEST)?,
    };
    let qtype = Query::parse(&packet).map_err(|_| StatusCode::BAD_REQUEST)?.qtype;
    let reply = stream.resolve(packet).await.ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
    let ttl = Message::parse(&reply).map_or(0, |reply| lowest_ttl(&reply, reply.kind(qtype)));
    Ok((reply, ttl.min(MAX_AGE)))
}

async fn read_body(stream: &Stream, mut body: Incoming) -> Option<Vec<u8>> {
    let mut packet = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame.ok()?.into_data().unwrap_or_default();
        if packet.len() + data.len() > MAX_QUERY {
            return None;
        }
        packet.extend_from_slice(&data);
        stream.note_size(packet.capacity());
    }
    Some(packet)
}

fn respond(stream: Stream, outcome: Result<(Vec<u8>, u32), StatusCode>) -> Response<Full<Payload>> {
    let (status, content_type, bytes, max_age) = match outcome {
        Ok((reply, ttl)) => (StatusCode::OK, "application/dns-message", reply, Some(ttl)),
        Err(status) => {
            stream.reject();
            let why = match status {
                StatusCode::NOT_FOUND => "the path is /dns-query\n",
                StatusCode::BAD_REQUEST => "expected one DNS query, by POST or as ?dns=BASE64URL\n",
                _ => "the query was dropped\n",
            };
            (status, "text/plain; charset=utf-8", why.into(), None)
        }
    };
    stream.streams.count(&RESPONSES, status.as_str());
    let mut response = Response::new(Full::new(Payload { bytes, sent: 0, _stream: stream }));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    if let Some(value) = max_age.and_then(|age| format!("max-age={age}").try_into().ok()) {
        headers.insert(CACHE_CONTROL, value);
    }
    response
}

/// A response's body, which keeps its stream open for as long as hyper holds it.
struct Payload {
    bytes: Vec<u8>,
    sent: usize,
    _stream: Stream,
}

impl Buf for Payload {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    fn advance(&mut self, count: usize) {
        self.sent += count;
    }
}
