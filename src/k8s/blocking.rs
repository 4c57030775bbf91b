//! The client as commands use it: one request at a time, without async.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use kube::client::retry::RetryPolicy;
use tokio::runtime::{Builder, Runtime};

use super::Access;
use super::client::ApiClient;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct BlockingClient {
    client: ApiClient,
    runtime: Runtime,
}

impl BlockingClient {
    pub fn new(kubeconfigs: &[PathBuf]) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let access = Access::Kubeconfig { paths: kubeconfigs.to_vec(), context: None };
        let client = ApiClient::new(access, Arc::default(), Some(RetryPolicy::server_retry()));
        Ok(Self { client: runtime.block_on(client)?, runtime })
    }

    pub fn server(&self) -> &str {
        &self.client.server
    }

    /// The namespace that the kubeconfig's context names.
    pub fn namespace(&self) -> &str {
        self.client.kube.default_namespace()
    }

    /// The status code and the body of the response.
    pub fn send(&self, request: http::Request<Vec<u8>>) -> Result<(u16, Bytes)> {
        let exchange = async {
            let response = self.client.send(request).await?;
            Ok((response.status().as_u16(), response.into_body().collect_bytes().await?))
        };
        let outcome =
            self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, exchange).await });
        outcome.map_err(|_| anyhow!("no reply within {TIMEOUT:?}"))?
    }
}
