//! Opening a connection to an API server.
//!
//! The kube crate's own connector asks the system's resolver, which is often unloop itself. It also
//! lacks HTTP/2, whose pings tell a dead connection from a quiet one.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::rt::TokioIo;
use kube::Config;
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::ApiContext;
use super::access::flatten;
use super::saved::Saved;

/// The wait for each address to accept a connection and finish the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that has been quiet for this long is pinged, and dropped if the reply is late.
pub const PING_INTERVAL: Duration = Duration::from_secs(10);
pub const PING_TIMEOUT: Duration = Duration::from_secs(5);

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

pub struct Connector {
    host: String,
    port: u16,
    pub tls: Option<(TlsConnector, ServerName<'static>)>,
    context: Arc<ApiContext>,
}

impl Connector {
    pub fn new(config: &Config, context: Arc<ApiContext>) -> Result<Self> {
        if config.proxy_url.is_some() {
            bail!("a kubeconfig's `proxy-url` is not supported");
        }
        let url = &config.cluster_url;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let (tls, default_port) = match url.scheme_str() {
            Some("https") => (Some(tls(config, &host)?), 443),
            Some("http") => (None, 80),
            _ => bail!("the server's address, {url}, must start with https:// or http://"),
        };
        Ok(Self { host, port: url.port_u16().unwrap_or(default_port), tls, context })
    }

    /// If the host name does not resolve, the addresses that last worked are tried.
    pub async fn connect(self: Arc<Self>) -> Result<Stream> {
        if let Some(address) = self.host.parse().ok().or_else(|| own_cluster_address(&self.host)) {
            return self.connect_to_any(&[address]).await;
        }
        let saved = Saved::new(&self.context, &format!("{}.addresses", self.host));
        let resolved = match &self.context.resolver {
            Some(resolver) => resolver.resolve(&self.host).await,
            None => Ok(lookup_host((&*self.host, self.port)).await?.map(|it| it.ip()).collect()),
        };
        match resolved {
            Ok(addresses) => {
                let stream = self.connect_to_any(&addresses).await?;
                saved.store(&addresses).await;
                Ok(stream)
            }
            Err(error) => self.connect_to_any(&saved.load()).await.map_err(|_| error.into()),
        }
    }

    async fn connect_to_any(&self, addresses: &[IpAddr]) -> Result<Stream> {
        let mut first_error = None;
        for &address in addresses {
            let error = match timeout(CONNECT_TIMEOUT, self.connect_to(address)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => error,
                Err(_) => anyhow!("no reply within {CONNECT_TIMEOUT:?}"),
            };
            first_error.get_or_insert(error);
        }
        Err(first_error.unwrap_or_else(|| anyhow!("it has no address")))
    }

    async fn connect_to(&self, address: IpAddr) -> Result<Stream> {
        let tcp = TcpStream::connect((address, self.port)).await?;
        tcp.set_nodelay(true)?;
        // HTTP/1 has no pings of its own.
        let keepalive = TcpKeepalive::new().with_time(PING_INTERVAL).with_interval(PING_TIMEOUT);
        SockRef::from(&tcp).set_tcp_keepalive(&keepalive)?;
        let tcp = TokioIo::new(tcp);
        Ok(match &self.tls {
            Some((tls, name)) => tls.connect(name.clone(), TokioIo::new(tcp)).await?.into(),
            None => Stream::Http(tcp),
        })
    }
}

fn tls(config: &Config, host: &str) -> Result<(TlsConnector, ServerName<'static>)> {
    let mut tls = config.rustls_client_config().map_err(flatten)?;
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let name = config.tls_server_name.as_deref().unwrap_or(host);
    let name = ServerName::try_from(name).with_context(|| format!("{name} is not a host name"))?;
    Ok((Arc::new(tls).into(), name.to_owned()))
}

/// A pod's environment has the address behind `kubernetes.default.svc`.
fn own_cluster_address(host: &str) -> Option<IpAddr> {
    let is_own = matches!(host, "kubernetes.default" | "kubernetes.default.svc")
        || host.starts_with("kubernetes.default.svc.");
    std::env::var("KUBERNETES_SERVICE_HOST").ok().filter(|_| is_own)?.parse().ok()
}
