//! How a `forward` stanza treats its upstreams.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use crate::dns::wire::{Name, Protocol, Rcode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Random,
    RoundRobin,
    Sequential,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DohMethod {
    Get,
    Post,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub policy: Policy,
    pub prefer_udp: bool,
    pub read_timeout: Duration,
    /// `None` for twice the number of upstreams.
    pub max_attempts: Option<u32>,
    pub max_concurrent: Option<NonZeroU32>,
    pub max_qps: Option<NonZeroU32>,
    pub failover: Vec<Rcode>,
    /// Whether to fail at once when every upstream is down, instead of trying them anyway.
    pub failfast: bool,
    /// Who resolves upstreams that are given by host name. Empty for the system's servers.
    pub resolvers: Vec<SocketAddr>,
    pub link: LinkOptions,
}

/// How an upstream is reached and checked. Stanzas that agree on it share the upstream's health
/// and connections.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LinkOptions {
    pub force_tcp: bool,
    /// An upstream is down once more checks than this fail in a row. `None` turns checks off.
    pub max_fails: Option<NonZeroU32>,
    pub check_interval: Duration,
    /// `None` if the Corefile names no domain.
    pub check_name: Option<Name>,
    pub check_recursion: bool,
    pub expire: Duration,
    pub max_age: Option<Duration>,
    pub max_idle: Option<usize>,
    pub source: Option<IpAddr>,
    /// `None` for the system's roots.
    pub trust: Option<Trust>,
    pub server_name: Option<String>,
    pub doh_method: DohMethod,
}

/// TLS settings, compared by pointer: two loads of the same paths may have read different files.
#[derive(Clone, Debug)]
pub struct Trust(pub Arc<rustls::ClientConfig>);

impl PartialEq for Trust {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Trust {}

impl Hash for Trust {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// CoreDNS's defaults.
impl Default for Options {
    fn default() -> Self {
        Self {
            policy: Policy::Random,
            prefer_udp: false,
            read_timeout: Duration::from_secs(2),
            max_attempts: None,
            max_concurrent: None,
            max_qps: None,
            failover: Vec::new(),
            failfast: false,
            resolvers: Vec::new(),
            link: LinkOptions {
                force_tcp: false,
                max_fails: NonZeroU32::new(2),
                check_interval: Duration::from_millis(500),
                check_name: None,
                check_recursion: true,
                expire: Duration::from_secs(10),
                max_age: None,
                max_idle: None,
                source: None,
                trust: None,
                server_name: None,
                doh_method: DohMethod::Post,
            },
        }
    }
}

impl Options {
    /// These options as they apply to upstreams from the override file, which are tried in order.
    pub(super) fn overridden(&self) -> Self {
        let failover = [&self.failover[..], &[Rcode::SERVFAIL, Rcode::REFUSED]].concat();
        Self { policy: Policy::Sequential, failover, ..self.clone() }
    }

    /// How to forward a query that arrived over `client`.
    pub(super) fn protocol(&self, client: Protocol) -> Protocol {
        match client {
            _ if self.link.force_tcp => Protocol::Tcp,
            _ if self.prefer_udp => Protocol::Udp,
            client => client,
        }
    }
}
