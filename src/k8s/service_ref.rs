//! The name of a Service. Builds without the `kubernetes` feature use this file too.

use std::path::PathBuf;

/// What a `k8s://` upstream names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServiceRef {
    pub namespace: String,
    pub name: String,
    pub kubeconfig: Option<PathBuf>,
}
