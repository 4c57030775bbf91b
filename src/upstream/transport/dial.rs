//! Opening a connection to one upstream.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

#[derive(Clone)]
pub struct Dial {
    pub address: SocketAddr,
    pub source: Option<IpAddr>,
    /// The trusted roots, and the name that the server's certificate must have.
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// How long an idle connection is kept.
    pub expire: Duration,
}

impl Dial {
    pub async fn tcp(&self) -> io::Result<TcpStream> {
        let socket = match self.address {
            SocketAddr::V4(_) => TcpSocket::new_v4(),
            SocketAddr::V6(_) => TcpSocket::new_v6(),
        }?;
        socket.set_nodelay(true)?;
        if let Some(source) = self.source {
            socket.bind((source, 0).into())?;
        }
        socket.connect(self.address).await
    }

    /// Connects, offers these ALPN protocols, and verifies the server.
    pub async fn tls(&self, alpn: &[&[u8]]) -> io::Result<TlsStream<TcpStream>> {
        let connector = TlsConnector::from(self.tls_config(alpn)?);
        let handshake = connector.connect(self.server_name()?.clone(), self.tcp().await?);
        handshake
            .await
            .map_err(|error| io::Error::new(error.kind(), format!("TLS handshake: {error}")))
    }

    pub(super) fn tls_config(&self, alpn: &[&[u8]]) -> io::Result<Arc<ClientConfig>> {
        let mut config = ClientConfig::clone(&self.tls_settings()?.0);
        config.alpn_protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
        Ok(Arc::new(config))
    }

    pub(super) fn server_name(&self) -> io::Result<&ServerName<'static>> {
        Ok(&self.tls_settings()?.1)
    }

    fn tls_settings(&self) -> io::Result<&(Arc<ClientConfig>, ServerName<'static>)> {
        self.tls.as_ref().ok_or_else(|| io::Error::other("the upstream has no TLS settings"))
    }
}
