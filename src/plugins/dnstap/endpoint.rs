//! Where a collector is, or connects to, and how a stream to it is opened.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::bail;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::corefile::{Diagnostic, Token};
use crate::support::tls::{self, ClientAuth};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Debug)]
enum Address {
    Unix(PathBuf),
    Tcp { host: String, port: u16, is_tls: bool },
}

#[derive(Debug)]
pub struct Endpoint {
    address: Address,
    pub listens: bool,
    /// The bytes to ask for as a TCP socket's send buffer.
    pub write_buffer: usize,
    pub skips_verification: bool,
    /// A listener's certificate and key, and perhaps its clients' CA.
    pub tls_files: Vec<PathBuf>,
}

pub enum Security {
    Plain,
    Client(TlsConnector, ServerName<'static>),
    Server(TlsAcceptor),
}

/// A connection, before any TLS.
pub enum Socket {
    Unix(UnixStream),
    Tcp(TcpStream),
}

pub enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener),
}

impl Endpoint {
    pub fn parse(word: &Token, listens: bool) -> Result<Self, Diagnostic> {
        let address = match word.text.split_once("://") {
            None => Some(Address::Unix(word.as_str().into())),
            Some(("unix", path)) => Some(Address::Unix(path.into())),
            Some((scheme @ ("tcp" | "tls"), rest)) => {
                rest.trim_end_matches('/').rsplit_once(':').and_then(|(host, port)| {
                    let host = match host.trim_matches(['[', ']']) {
                        "" if listens => "::",
                        "" => "127.0.0.1",
                        host => host,
                    };
                    let (host, is_tls) = (host.to_owned(), scheme == "tls");
                    Some(Address::Tcp { host, port: port.parse().ok()?, is_tls })
                })
            }
            Some(_) => None,
        };
        let address = address.ok_or_else(|| {
            word.error(format!("`{}` is not a socket", word.text))
                .help("write a path, unix://PATH, tcp://HOST:PORT or tls://HOST:PORT")
        })?;
        Ok(Self {
            address,
            listens,
            write_buffer: 0,
            skips_verification: false,
            tls_files: Vec::new(),
        })
    }

    /// The same across a reload, unless the endpoint or its certificate has changed.
    pub fn identity(&self) -> String {
        let modified = self.tls_files.iter().map(|file| file.metadata().ok()?.modified().ok());
        format!("{self:?} {:?}", Vec::from_iter(modified))
    }

    pub fn security(&self) -> anyhow::Result<Security> {
        let Address::Tcp { host, is_tls: true, .. } = &self.address else {
            return Ok(Security::Plain);
        };
        if !self.listens {
            let config = match self.skips_verification {
                true => tls::unverified_client_config()?,
                false => tls::client_config(None, None)?,
            };
            return Ok(Security::Client(Arc::new(config).into(), host.clone().try_into()?));
        }
        let [certificate, key, ca @ ..] = &self.tls_files[..] else {
            bail!("a tls:// listener needs the option `tls CERTIFICATE KEY [CA]`");
        };
        let ca = ca.first().map(PathBuf::as_path);
        let client_auth = match ca {
            None => ClientAuth::NoClientCert,
            Some(_) if self.skips_verification => ClientAuth::VerifyClientCertIfGiven,
            Some(_) => ClientAuth::RequireAndVerifyClientCert,
        };
        Ok(Security::Server(
            Arc::new(tls::server_config(certificate, key, ca, client_auth)?).into(),
        ))
    }

    pub async fn connect(&self) -> io::Result<Socket> {
        Ok(match &self.address {
            Address::Unix(path) => Socket::Unix(UnixStream::connect(path).await?),
            Address::Tcp { host, port, .. } => {
                Socket::Tcp(TcpStream::connect((&**host, *port)).await?)
            }
        })
    }

    pub async fn listen(&self) -> io::Result<Listener> {
        Ok(match &self.address {
            Address::Unix(path) => {
                remove_if_abandoned(path).await;
                Listener::Unix(UnixListener::bind(path)?)
            }
            Address::Tcp { host, port, .. } => {
                Listener::Tcp(TcpListener::bind((&**host, *port)).await?)
            }
        })
    }

    pub async fn secure(&self, socket: Socket, security: &Security) -> io::Result<Box<dyn Stream>> {
        let stream = match socket {
            Socket::Unix(stream) => return Ok(Box::new(stream)),
            Socket::Tcp(stream) => stream,
        };
        socket2::SockRef::from(&stream).set_send_buffer_size(self.write_buffer)?;
        Ok(match security {
            Security::Plain => Box::new(stream),
            Security::Client(connector, name) => {
                Box::new(connector.connect(name.clone(), stream).await?)
            }
            Security::Server(acceptor) => Box::new(acceptor.accept(stream).await?),
        })
    }
}

impl Listener {
    pub async fn accept(&self) -> io::Result<Socket> {
        Ok(match self {
            Self::Unix(listener) => Socket::Unix(listener.accept().await?.0),
            Self::Tcp(listener) => Socket::Tcp(listener.accept().await?.0),
        })
    }
}

/// Removes a socket that nothing listens on. Any other file stays.
async fn remove_if_abandoned(path: &Path) {
    if path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket())
        && UnixStream::connect(path)
            .await
            .is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
    {
        let _ = fs::remove_file(path);
    }
}
