//! Requests to one API server: rate-limited, counted, and delayed for as long as it asks.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use http::{Request, StatusCode};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::client::ApiClient;
use super::refusal::Refusal;
use super::{Access, ApiContext};
use crate::support::metrics::{Buckets, Counter, Family, Histogram};
use crate::support::rate::RateLimiter;

/// Above the minute after which the server gives up by itself.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);
/// The wait for a kubeconfig's `exec` program.
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(30);

/// The default buckets of Prometheus's Go client.
static BUCKETS: Buckets = Buckets {
    bounds: &[
        5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
        10_000_000,
    ],
    per_unit: 1e6,
};
static REQUESTS: Family<Counter> = Family::counter(
    "coredns_kubernetes_rest_client_requests_total",
    "Requests to the API server",
    &["code", "method", "host"],
);
static REQUEST_DURATION: Family<Histogram> = Family::histogram(
    "coredns_kubernetes_rest_client_request_duration_seconds",
    "Time until the API server began its response",
    &["verb", "host"],
    &BUCKETS,
);
static PACING_DURATION: Family<Histogram> = Family::histogram(
    "coredns_kubernetes_rest_client_rate_limiter_duration_seconds",
    "Time that requests to the API server were held back",
    &["verb", "host"],
    &BUCKETS,
);

/// Bounds on the requests to a server. By default there are none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// The average time from one request to the next.
    pub spacing: Duration,
    /// How many requests may run ahead of that average.
    pub burst: u32,
    /// How many may be waiting for the start of a response.
    pub in_flight: Option<NonZeroU32>,
}

pub struct ApiServer {
    access: Access,
    pub(super) context: Arc<ApiContext>,
    rate: Mutex<RateLimiter>,
    in_flight: Option<Semaphore>,
}

impl ApiServer {
    pub fn new(access: Access, limits: Limits, context: Arc<ApiContext>) -> Self {
        Self {
            access,
            context,
            rate: Mutex::new(RateLimiter::new(limits.spacing, limits.burst)),
            in_flight: limits.in_flight.map(|count| Semaphore::new(count.get() as usize)),
        }
    }

    /// A client with fresh credentials.
    pub(super) async fn client(&self) -> Result<ApiClient> {
        let client = ApiClient::new(self.access.clone(), self.context.clone(), None);
        tokio::time::timeout(CREDENTIALS_TIMEOUT, client).await.map_err(|_| {
            anyhow!("no credentials within {CREDENTIALS_TIMEOUT:?}: does the kubeconfig's `exec` program hang?")
        })?
    }

    /// The body of a successful response.
    pub(super) async fn get(&self, client: &ApiClient, request: Request<Vec<u8>>) -> Result<Body> {
        let (host, asked) = (client.authority.as_str(), Instant::now());
        let _permit = self.wait_for_turn(host).await?;
        let held_back = asked.elapsed();

        let sent = Instant::now();
        let response = within(REQUEST_TIMEOUT, client.send(request)).await;
        let status = response.as_ref().map(|response| response.status());
        let (metrics, code) =
            (&self.context.metrics, status.as_ref().map_or("<error>", StatusCode::as_str));
        REQUESTS.with(metrics, &[code, "GET", host]).inc();
        REQUEST_DURATION.with(metrics, &["GET", host]).observe(sent.elapsed().as_micros() as u64);
        PACING_DURATION.with(metrics, &["GET", host]).observe(held_back.as_micros() as u64);

        let (head, body) = response?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let refusal = Refusal::read(&head, body).await;
        self.obey_retry_after(client, &refusal);
        Err(refusal.into())
    }

    pub(super) fn obey_retry_after(&self, client: &ApiClient, refusal: &Refusal) {
        if let Some(wait) = refusal.retry_after() {
            self.context.retry_after.start(&client.authority, wait);
        }
    }

    async fn wait_for_turn(&self, authority: &str) -> Result<Option<SemaphorePermit<'_>>> {
        self.context.retry_after.wait(authority).await;
        let slot = self.rate.lock().reserve(Instant::now(), Duration::MAX);
        if let Some(slot) = slot {
            tokio::time::sleep_until(slot.into()).await;
        }
        let permit = match &self.in_flight {
            Some(permits) => Some(permits.acquire().await?),
            None => None,
        };
        // Another request may have been refused meanwhile.
        self.context.retry_after.wait(authority).await;
        Ok(permit)
    }
}

/// Fails work that takes longer than `timeout`.
pub async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow!("the API server did not finish within {timeout:?}");
    tokio::time::timeout(timeout, work).await.map_err(late)?
}
