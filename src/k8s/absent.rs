//! What stands in for the client in a build without the `kubernetes` feature.

mod override_key;
mod service_ref;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Notify;

pub use self::override_key::{
    KeyError, Keys, OVERRIDE_KEY, OVERRIDE_NAME, OVERRIDE_NAMESPACE, override_in,
};
pub use self::service_ref::ServiceRef;
use crate::dns::resolve::Resolver;
use crate::support::metrics::Registry;

pub const NOT_BUILT: &str = "this unloop was built without the `kubernetes` cargo feature";

#[derive(Default)]
pub struct ApiContext {}

impl ApiContext {
    pub fn new(_resolver: Arc<dyn Resolver>, _state_dir: &Path, _metrics: &Registry) -> Self {
        Self {}
    }
}

pub struct ServiceEndpoints;

impl ServiceEndpoints {
    pub fn follow(
        _service: &ServiceRef,
        _context: &Arc<ApiContext>,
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

pub struct OverrideConfigMap;

impl OverrideConfigMap {
    pub fn follow(_kubeconfig: Option<&Path>, _: &Arc<ApiContext>, _: Arc<Notify>) -> Self {
        Self
    }

    pub fn contents(&self) -> Option<Result<Arc<[u8]>, KeyError>> {
        None
    }

    pub fn problem(&self) -> Option<String> {
        Some(NOT_BUILT.to_owned())
    }
}

pub enum BlockingClient {}

impl BlockingClient {
    pub fn new(_kubeconfigs: &[PathBuf]) -> anyhow::Result<Self> {
        anyhow::bail!("this unloop was built without the `kubernetes` feature")
    }

    pub fn server(&self) -> &str {
        match *self {}
    }

    pub fn namespace(&self) -> &str {
        match *self {}
    }

    pub fn send(&self, _: http::Request<Vec<u8>>) -> anyhow::Result<(u16, bytes::Bytes)> {
        match *self {}
    }
}
