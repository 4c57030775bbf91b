//! What all of a process's Kubernetes clients share.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::net::lookup_host;

use super::retry_after::RetryAfter;
use crate::dns::resolve::Resolver;

/// The daemon has one, which outlives reloads. The default is for commands, and saves nothing.
pub struct ApiContext {
    pub(super) resolver: Arc<dyn Resolver>,
    pub(super) state_dir: Option<PathBuf>,
    pub(super) retry_after: RetryAfter,
}

impl ApiContext {
    pub fn new(resolver: Arc<dyn Resolver>, state_dir: &Path) -> Self {
        Self { resolver, state_dir: Some(state_dir.to_owned()), retry_after: RetryAfter::default() }
    }
}

impl Default for ApiContext {
    fn default() -> Self {
        Self {
            resolver: Arc::new(SystemResolver),
            state_dir: None,
            retry_after: RetryAfter::default(),
        }
    }
}

/// Finds a host as any other program does.
struct SystemResolver;

impl Resolver for SystemResolver {
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async move { Ok(lookup_host((host, 0)).await?.map(|it| it.ip()).collect()) })
    }
}
