//! The one Kubernetes client: the kube crate's, over our own [`Connector`].

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;

use anyhow::Result;
use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tower::retry::RetryLayer;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use super::access::flatten;
use super::connector::{Connector, PING_INTERVAL, PING_TIMEOUT};
use super::{Access, ApiContext};

/// A kubeconfig's `exec` program that hangs cannot be killed from here, so their number is limited.
const MAX_PROGRAMS: usize = 16;
/// How much the server may send ahead of what has been parsed.
const RECEIVE_WINDOW: u32 = 1 << 19;
const AGENT: &str = concat!("unloop/", env!("CARGO_PKG_VERSION"));

pub struct ApiClient {
    pub kube: kube::Client,
    /// The server's URL.
    pub server: String,
    /// Its host and port.
    pub authority: String,
}

impl ApiClient {
    /// Reads the credentials, and contacts nothing. Make a new client to pick up rotated ones.
    pub async fn new(
        access: Access,
        context: Arc<ApiContext>,
        retry: Option<RetryPolicy>,
    ) -> Result<Self> {
        static PROGRAMS: Semaphore = Semaphore::const_new(MAX_PROGRAMS);
        let config = spawn_blocking(move || access.config()).await??;
        let permit = match config.auth_info.exec {
            Some(_) => Some(PROGRAMS.acquire().await?),
            None => None,
        };
        spawn_blocking(move || {
            let _permit = permit;
            Self::build(&config, context, retry)
        })
        .await?
    }

    fn build(
        config: &Config,
        context: Arc<ApiContext>,
        retry: Option<RetryPolicy>,
    ) -> Result<Self> {
        let connector = Arc::new(Connector::new(config, context)?);
        // As with kubectl, credentials are never sent in the clear.
        let mut headers =
            if connector.tls.is_some() { credentials(config)? } else { HeaderMap::new() };
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        let http = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(RECEIVE_WINDOW)
            .http2_initial_connection_window_size(RECEIVE_WINDOW)
            .build(service_fn(move |_| Box::pin(connector.clone().connect())));
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(retry.map(RetryLayer::new))
            .map_request(move |mut request: Request<Body>| {
                request.headers_mut().extend(headers.clone());
                request
            })
            .map_err(BoxError::from)
            .service(http);
        let url = &config.cluster_url;
        Ok(Self {
            kube: kube::Client::new(service, &config.default_namespace),
            server: url.to_string().trim_end_matches('/').to_owned(),
            authority: url.authority().map(ToString::to_string).unwrap_or_default(),
        })
    }

    /// Any status code is `Ok`.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Body>> {
        self.kube.send(request.map(Body::from)).await.map_err(|error| {
            // The outer errors only name layers of the kube and hyper crates.
            let http = error.source().and_then(|inner| inner.downcast_ref::<legacy::Error>());
            let cause = flatten(http.and_then(Error::source).unwrap_or(&error));
            if http.is_some_and(legacy::Error::is_connect) {
                return cause.context(format!("no connection to {}", self.server));
            }
            cause
        })
    }
}

/// The headers that the kube crate's layers add to a request. They are taken once, on a thread that
/// may block, because the layers read token files and run `exec` programs.
fn credentials(config: &Config) -> Result<HeaderMap> {
    let layers = ServiceBuilder::new()
        .option_layer(config.auth_layer().map_err(flatten)?)
        .layer(config.extra_headers_layer().map_err(flatten)?)
        .map_err(|never: Infallible| BoxError::from(never))
        .service_fn(async |request: Request<Body>| {
            Ok(Response::new(request.into_parts().0.headers))
        });
    let request = Request::new(Body::empty());
    let response = tokio::runtime::Handle::current().block_on(layers.oneshot(request));
    response.map(Response::into_body).map_err(anyhow::Error::from_boxed)
}
