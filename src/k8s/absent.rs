//! What stands in for the client in a build without the `kubernetes` feature.

mod service_ref;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::Notify;

pub use self::service_ref::ServiceRef;
use crate::dns::lookup::Routes;
use crate::support::metrics::Registry;

pub const NOT_BUILT: &str = "this unloop was built without the `kubernetes` cargo feature";

pub struct ServiceEndpoints;

impl ServiceEndpoints {
    pub fn follow(
        _service: &ServiceRef,
        _state_dir: &Path,
        _metrics: &Registry,
        _changed: Arc<Notify>,
    ) -> Self {
        Self
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        Vec::new()
    }

    pub fn problem(&self) -> Option<String> {
        Some(NOT_BUILT.to_owned())
    }
}

pub fn resolve_through(_routes: Routes) {}
