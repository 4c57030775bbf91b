//! Clients of `https://` and `quic://` listeners, which keep their connection.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use quinn::crypto::rustls::QuicClientConfig;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::authority::{Authority, Identity, SERVER_NAME};
use super::listeners::with_certificates;
use crate::support::*;

/// It has a thread of its own, so that connections go on while a test blocks.
static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

#[track_caller]
pub fn finish<T>(work: impl Future<Output = T>) -> T {
    RUNTIME
        .block_on(async { tokio::time::timeout(3 * TIMEOUT, work).await })
        .expect("it took too long")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    Https,
    Quic,
}

impl Scheme {
    pub const BOTH: [Self; 2] = [Self::Https, Self::Quic];

    pub fn corefile(self, directives: &str) -> String {
        let scheme = format!("{self:?}").to_lowercase();
        format!(
            "{scheme}://.:@port {{\nbind 127.0.0.1\ntls server.pem server.key\n{directives}\n}}"
        )
    }

    pub fn daemon(self, authority: &Authority, directives: &str) -> DaemonBuilder {
        with_certificates(Daemon::corefile(&self.corefile(directives)), authority)
    }

    pub fn connect(self, authority: &Authority, server: SocketAddr) -> Result<StreamClient> {
        self.connect_from("127.0.0.1", authority, None, server)
    }

    pub fn connect_from(
        self,
        source: &str,
        authority: &Authority,
        identity: Option<&Identity>,
        server: SocketAddr,
    ) -> Result<StreamClient> {
        let (mut tls, source) =
            (authority.client_config(identity), SocketAddr::new(source.parse()?, 0));
        finish(async {
            if self == Self::Quic {
                tls.alpn_protocols = vec![b"doq".into()];
                let mut config =
                    quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
                let mut transport = quinn::TransportConfig::default();
                transport.stream_receive_window(16_000u32.into()).max_idle_timeout(None);
                config.transport_config(transport.into());
                let connecting =
                    quinn::Endpoint::client(source)?.connect_with(config, server, SERVER_NAME)?;
                return Ok(StreamClient::Quic(connecting.await?));
            }
            tls.alpn_protocols = vec![b"h2".into()];
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind(source)?;
            let connector = tokio_rustls::TlsConnector::from(Arc::new(tls));
            let stream =
                connector.connect(SERVER_NAME.try_into()?, socket.connect(server).await?).await?;
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let (sender, connection) =
                builder.initial_stream_window_size(16_000).handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            Ok(StreamClient::Https(sender))
        })
    }
}

/// A stream's window is smaller than a large reply, so the server keeps what is not read.
#[derive(Clone)]
pub enum StreamClient {
    Https(http2::SendRequest<Full<Bytes>>),
    Quic(quinn::Connection),
}

pub fn question(name: &str, kind: RecordType) -> Vec<u8> {
    let mut bytes = query(name, kind).bytes();
    bytes[..2].fill(0);
    bytes
}

fn post(query: Vec<u8>) -> http::Request<Full<Bytes>> {
    http::Request::post(format!("https://{SERVER_NAME}/dns-query")).body(query.into()).unwrap()
}

impl StreamClient {
    pub fn start(&self, query: Vec<u8>) -> JoinHandle<Result<Message>> {
        let client = self.clone();
        RUNTIME.spawn(async move {
            let reply = match client {
                Self::Https(mut sender) => {
                    let response = sender.send_request(post(query)).await?;
                    ensure!(response.status() == 200, "status {}", response.status());
                    response.collect().await?.to_bytes().to_vec()
                }
                Self::Quic(connection) => {
                    let (mut send, mut receive) = connection.open_bi().await?;
                    send.write_all(&framed(&query)).await?;
                    let _ = send.finish();
                    receive.read_to_end(1 << 17).await?.get(2..).context("no reply")?.to_vec()
                }
            };
            Ok(Message::from_vec(&reply)?)
        })
    }

    #[track_caller]
    pub fn lookup(&self, name: &str) -> Result<Message> {
        finish(self.start(question(name, A)))?
    }

    /// Asks, and never reads the reply.
    pub fn ask_without_reading(&self, query: Vec<u8>) {
        let client = self.clone();
        RUNTIME.spawn(async move {
            match client {
                Self::Https(mut sender) => {
                    let _response = sender.send_request(post(query)).await;
                    std::future::pending::<()>().await;
                }
                Self::Quic(connection) => {
                    let Ok((mut send, _receive)) = connection.open_bi().await else { return };
                    let _ = send.write_all(&framed(&query)).await;
                    connection.closed().await;
                }
            }
        });
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Https(sender) => sender.is_closed(),
            Self::Quic(connection) => connection.close_reason().is_some(),
        }
    }
}
