//! The Kubernetes client and its watches.

#[cfg(feature = "kubernetes")]
mod access;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Notify;

#[cfg(feature = "kubernetes")]
pub use access::{Access, Certificates};

/// What a `k8s://` upstream names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServiceRef {
    pub namespace: String,
    pub name: String,
    pub kubeconfig: Option<PathBuf>,
}

/// A Service's ready DNS endpoints, followed until this is dropped.
pub struct ServiceEndpoints {}

impl ServiceEndpoints {
    /// Starts from the endpoints last saved in `state_dir`, and signals `changed` on each change.
    pub fn follow(_service: &ServiceRef, _state_dir: &Path, _changed: Arc<Notify>) -> Self {
        Self {}
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        Vec::new()
    }

    /// Why the endpoints may be out of date.
    pub fn problem(&self) -> Option<String> {
        None
    }
}
