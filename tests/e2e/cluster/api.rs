//! Blocking calls to the API server.

use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

const TIMEOUT: Duration = Duration::from_secs(60);
const CONCURRENT_CREATES: usize = 16;

pub struct Api {
    config: Config,
    runtime: Runtime,
}

impl Api {
    pub fn new(kubeconfig: &Path) -> Self {
        let mut config = Config::try_from(Kubeconfig::read_from(kubeconfig).unwrap()).unwrap();
        config.proxy_url = None;
        config.read_timeout = Some(TIMEOUT);
        Self { config, runtime: Builder::new_current_thread().enable_all().build().unwrap() }
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> kube::Result<(u16, Value)> {
        self.runtime.block_on(async { send(&self.client(), method, path, body).await })
    }

    pub fn create_all(&self, objects: impl IntoIterator<Item = (String, Value)>) {
        self.runtime.block_on(async {
            let client = &self.client();
            let create = |(path, object): (String, Value)| async move {
                let (code, reply) = send(client, "POST", &path, &object).await.unwrap();
                assert!(code < 300, "POST {path}: {code} {reply}");
            };
            stream::iter(objects).for_each_concurrent(CONCURRENT_CREATES, create).await;
        });
    }

    /// A client for each call: the runtime sleeps in between, and would miss a closed connection.
    fn client(&self) -> Client {
        Client::try_from(self.config.clone()).unwrap()
    }
}

async fn send(
    client: &Client,
    method: &str,
    path: &str,
    body: &Value,
) -> kube::Result<(u16, Value)> {
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
    let response = client.send(request.body(body.into()).unwrap()).await?;
    let code = response.status().as_u16();
    let bytes = response.into_body().collect_bytes().await?;
    let text = || String::from_utf8_lossy(&bytes).into();
    Ok((code, serde_json::from_slice(&bytes).unwrap_or_else(|_| text())))
}
