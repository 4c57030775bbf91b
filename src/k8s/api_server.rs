//! Requests to one API server: paced, counted, and held back for as long as it asks.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use http::{StatusCode, Uri};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connection::Connection;
use super::refusal::Refusal;
use super::{Access, retry_after};
use crate::support::metrics::{Buckets, Counter, Family, Histogram, Registry};

/// Above the minute after which the server gives up by itself.
pub const REQUEST_PATIENCE: Duration = Duration::from_secs(70);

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
    state_dir: PathBuf,
    pub(super) metrics: Registry,
    pace: Mutex<Pace>,
    in_flight: Option<Semaphore>,
    /// The host and port that `access` last led to.
    authority: Mutex<String>,
}

impl ApiServer {
    pub fn new(access: Access, limits: Limits, state_dir: &Path, metrics: &Registry) -> Self {
        Self {
            metrics: metrics.clone(),
            access,
            state_dir: state_dir.to_owned(),
            pace: Mutex::new(Pace { limits, caught_up: Instant::now() }),
            in_flight: limits.in_flight.map(|count| Semaphore::new(count.get() as usize)),
            authority: Mutex::default(),
        }
    }

    /// The body of a successful response. A connection is opened if `reused` has none that works.
    pub(super) async fn get(
        &self,
        reused: &mut Option<Connection>,
        target: &Uri,
    ) -> Result<Incoming> {
        let (mut connection, _permit, held_back) = loop {
            let asked = Instant::now();
            let permit = self.wait_for_turn().await?;
            let held_back = asked.elapsed();
            let connection = self.connect(reused.take()).await?;
            // Only now is the server known for sure, and another watcher may have been refused.
            if retry_after::remaining(connection.authority()).is_none() {
                break (connection, permit, held_back);
            }
        };

        let sent = Instant::now();
        let response = within(REQUEST_PATIENCE, connection.get(target)).await;
        let status = response.as_ref().map(|response| response.status());
        let host = connection.authority();
        REQUESTS
            .with(
                &self.metrics,
                &[status.as_ref().map_or("<error>", StatusCode::as_str), "GET", host],
            )
            .inc();
        REQUEST_DURATION
            .with(&self.metrics, &["GET", host])
            .observe(sent.elapsed().as_micros() as u64);
        PACING_DURATION.with(&self.metrics, &["GET", host]).observe(held_back.as_micros() as u64);

        let (head, body) = response?.into_parts();
        if head.status.is_success() {
            *reused = Some(connection);
            return Ok(body);
        }
        let refusal = Refusal::read(&head, body).await;
        refusal.hold_back_requests(host);
        Err(refusal.into())
    }

    async fn wait_for_turn(&self) -> Result<Option<SemaphorePermit<'_>>> {
        let authority = self.authority.lock().clone();
        retry_after::wait(&authority).await;
        let wait = self.pace.lock().next_wait(Instant::now());
        tokio::time::sleep(wait).await;
        Ok(match &self.in_flight {
            Some(slots) => Some(slots.acquire().await?),
            None => None,
        })
    }

    async fn connect(&self, reused: Option<Connection>) -> Result<Connection> {
        if let Some(mut connection) = reused
            && !connection.is_spent().await
        {
            return Ok(connection);
        }
        let connection = Connection::open(&self.access, &self.state_dir).await?;
        connection.authority().clone_into(&mut self.authority.lock());
        Ok(connection)
    }
}

/// Fails work that takes longer than `patience`.
pub async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow!("the API server did not finish within {patience:?}");
    tokio::time::timeout(patience, work).await.map_err(late)?
}

/// A token bucket, kept as the time at which it will be full again.
struct Pace {
    limits: Limits,
    caught_up: Instant,
}

impl Pace {
    fn next_wait(&mut self, now: Instant) -> Duration {
        let Limits { spacing, burst, .. } = self.limits;
        self.caught_up = self.caught_up.max(now) + spacing;
        (self.caught_up - now).saturating_sub(spacing.saturating_mul(burst))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_beyond_the_burst_are_spaced_out() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        let limits = Limits { spacing: second, burst: 2, in_flight: None };
        let mut pace = Pace { limits, caught_up: now };
        assert_eq!([now; 4].map(|now| pace.next_wait(now).as_secs()), [0, 0, 1, 2]);
        assert_eq!([now + 60 * second; 3].map(|now| pace.next_wait(now).as_secs()), [0, 0, 1]);
    }
}
