//! The nameservers in a resolv.conf, each with the line that names it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use crate::ops::discovery::{Fact, Unavailable};
use crate::ops::host::{Root, short_address};
use crate::support::text;
use crate::upstream::sources::address::{Endpoint, Scheme, Target};
use crate::upstream::sources::resolv_conf::ResolvConf;

/// As many as libc and the kubelet keep.
const MAX_NAMESERVERS: usize = 3;

pub(super) struct ResolvFile {
    pub path: PathBuf,
    pub nameservers: Vec<Nameserver>,
    pub search: Vec<String>,
    kept: usize,
}

/// It displays as the address, followed by its source in brackets.
#[derive(Clone)]
pub(super) struct Nameserver {
    pub endpoint: Endpoint,
    pub source: String,
}

impl ResolvFile {
    pub fn read(root: &Root, path: &Path) -> Fact<Self> {
        let missing = || Unavailable::new(format!("{} does not exist", path.display()));
        Ok(Self::parse(path, &root.read(path)?.ok_or_else(missing)?))
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> Self {
        let ResolvConf { nameservers, search, .. } = ResolvConf::parse(bytes);
        // A repeated server is listed once, but each of its lines counts towards the limit.
        let text = text::decode(bytes);
        let is_entry = |line: &str| text::words(line).next() == Some("nameserver");
        let mut entries = text::lines(&text).filter(|(line, _)| is_entry(line));
        let first_dropped = entries.nth(MAX_NAMESERVERS).map_or(u32::MAX, |(_, number)| number);
        let kept = nameservers.partition_point(|&(_, line)| line < first_dropped);
        let nameservers = nameservers.into_iter().map(|(endpoint, line)| Nameserver {
            endpoint,
            source: format!("{}:{line}", path.display()),
        });
        Self { path: path.to_owned(), nameservers: nameservers.collect(), search, kept }
    }

    /// The nameservers that libc and the kubelet use: those on the first three lines.
    pub fn kept(&self) -> &[Nameserver] {
        &self.nameservers[..self.kept]
    }

    pub fn dropped(&self) -> &[Nameserver] {
        &self.nameservers[self.kept..]
    }
}

impl Nameserver {
    pub fn at(address: SocketAddr, source: impl fmt::Display) -> Self {
        let (ip, port) = (address.ip(), address.port());
        let endpoint =
            Endpoint { scheme: Scheme::Dns, ip, port, interface: None, server_name: None };
        Self { endpoint, source: source.to_string() }
    }

    /// `None` unless the upstream is one server of plain DNS.
    pub fn plain(upstream: &str, source: impl fmt::Display) -> Option<Self> {
        match upstream.parse().ok()? {
            Target::Server(endpoint) if endpoint.scheme == Scheme::Dns => {
                Some(Self { endpoint, source: source.to_string() })
            }
            _ => None,
        }
    }

    pub fn ip(&self) -> IpAddr {
        self.endpoint.ip.to_canonical()
    }

    /// Whether it means "this machine", which in a pod is the pod.
    pub fn is_local(&self) -> bool {
        self.ip().is_loopback() || self.ip().is_unspecified()
    }

    pub fn address(&self) -> String {
        short_address(&self.endpoint)
    }
}

impl fmt::Display for Nameserver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.address(), self.source)
    }
}
