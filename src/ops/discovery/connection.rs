//! Blocking HTTP exchanges with an API server.

use std::time::Duration;

use anyhow::anyhow;
use tokio::runtime::{Builder, Runtime};

use super::Kubeconfig;
use crate::k8s::Access;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Connection {
    client: kube::Client,
    runtime: Runtime,
    server: String,
}

impl Connection {
    pub fn open(kubeconfig: &Kubeconfig) -> anyhow::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let access = Access::Kubeconfigs(kubeconfig.files().to_vec());
        let server = access.config()?.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = runtime.block_on(async { access.client() })?;
        Ok(Self { client, runtime, server })
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    /// The namespace that the kubeconfig's context names.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The status code and the body of the response.
    pub fn exchange(&self, request: http::Request<Vec<u8>>) -> anyhow::Result<(u16, bytes::Bytes)> {
        let exchange = async {
            let response = self.client.send(request.map(Into::into)).await?;
            let status = response.status().as_u16();
            anyhow::Ok((status, response.into_body().collect_bytes().await?))
        };
        let outcome =
            self.runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange).await });
        outcome.map_err(|_| anyhow!("no reply within {PATIENCE:?}"))?
    }
}
