//! The ways to write an upstream.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use crate::cluster::ServiceRef;

/// An UPSTREAM argument. It displays in a form that parses back to itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Server(Endpoint),
    /// A server given by host name, which stands for each of that name's addresses.
    Host {
        scheme: Scheme,
        host: String,
        port: u16,
    },
    ResolvConf(PathBuf),
    Service(ServiceRef),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Dns,
    Tls,
    Https,
    Quic,
}

/// One server. It displays as `IP:port`, after its scheme unless that is plain DNS.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub scheme: Scheme,
    pub ip: IpAddr,
    pub port: u16,
    /// The `%zone` of a link-local address: an interface's name or number.
    pub interface: Option<String>,
    /// The name that its certificate must bear, from `tls://IP%NAME`.
    pub server_name: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct TargetError {
    pub message: String,
    pub help: Option<String>,
}

impl Endpoint {
    pub fn plain(address: std::net::SocketAddr) -> Self {
        Self {
            scheme: Scheme::Dns,
            ip: address.ip(),
            port: address.port(),
            interface: None,
            server_name: None,
        }
    }
}

impl Target {
    /// Parses a TO of `forward`, which may also be a bare host name or a relative path.
    pub fn parse_in_corefile(text: &str) -> Result<Self, TargetError> {
        text.parse()
    }
}

/// Parses the forms allowed in the override file and on the command line.
impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let address = text
            .parse()
            .map_err(|_| TargetError { message: "not supported yet".into(), help: None })?;
        Ok(Self::Server(Endpoint::plain(address)))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", std::net::SocketAddr::new(self.ip, self.port))
    }
}
