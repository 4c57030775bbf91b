//! One upstream server, as every worker sees it.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::address_id::AddressId;
use super::health::Health;
use super::metrics::UpstreamMetrics;
use super::options::LinkOptions;
use super::sources::address::{Endpoint, Scheme};
use super::{Id, next_id};
use crate::dns::wire::Protocol;
use crate::support::metrics::Registry;

pub struct Upstream {
    pub(super) id: Id,
    pub endpoint: Endpoint,
    pub address_id: Option<AddressId>,
    pub(super) link: LinkOptions,
    pub health: Health,
    pub(super) metrics: UpstreamMetrics,
    /// Held while a route in force has it. A health check may keep an old route for much longer.
    configured: Mutex<Option<Arc<()>>>,
}

impl Upstream {
    pub(super) fn new(endpoint: Endpoint, link: LinkOptions, registry: &Registry) -> Self {
        let metrics =
            UpstreamMetrics::new(registry, SocketAddr::new(endpoint.ip, endpoint.port).to_string());
        let address_id = AddressId::of(&endpoint.to_string());
        let (health, configured) = (Health::default(), Mutex::new(Some(Arc::default())));
        Self { id: next_id(), health, endpoint, address_id, link, metrics, configured }
    }

    /// A token that has a strong reference until the upstream is no longer configured.
    pub(super) fn while_configured(&self) -> Weak<()> {
        self.configured.lock().as_ref().map(Arc::downgrade).unwrap_or_default()
    }

    pub(super) fn mark_removed(&self) {
        self.configured.lock().take();
    }

    /// How a query really travels when plain DNS would take `wanted`.
    pub(super) fn protocol(&self, wanted: Protocol) -> Protocol {
        if self.endpoint.scheme == Scheme::Dns { wanted } else { Protocol::Tcp }
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}
