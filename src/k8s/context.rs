//! What all of a process's Kubernetes clients share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::retry_after::RetryAfter;
use crate::dns::resolve::Resolver;
use crate::support::metrics::Registry;

/// The daemon has one, which outlives reloads. The default is for commands: it asks the system's
/// resolver, and saves nothing.
#[derive(Default)]
pub struct ApiContext {
    pub(super) resolver: Option<Arc<dyn Resolver>>,
    pub(super) state_dir: Option<PathBuf>,
    pub(super) metrics: Registry,
    pub(super) retry_after: RetryAfter,
}

impl ApiContext {
    pub fn new(resolver: Arc<dyn Resolver>, state_dir: &Path, metrics: &Registry) -> Self {
        let (resolver, state_dir) = (Some(resolver), Some(state_dir.to_owned()));
        Self { resolver, state_dir, metrics: metrics.clone(), retry_after: RetryAfter::default() }
    }
}
