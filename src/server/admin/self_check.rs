//! Asks our own `/health` every second, as CoreDNS does, to show when the process is starved.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::support::metrics::{Buckets, Counter, Family, Histogram, Registry};

const PERIOD: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_RESPONSE: u64 = 1024;

static BUCKETS: Buckets =
    Buckets::nanoseconds(&[250_000, 2_500_000, 25_000_000, 250_000_000, 2_500_000_000]);
static DURATION: Family<Histogram> = Family::histogram(
    "coredns_health_request_duration_seconds",
    "Time that the process took to answer its own request for /health.",
    &[],
    &BUCKETS,
);
static FAILURES: Family<Counter> = Family::counter(
    "coredns_health_request_failures_total",
    "Requests of the process for its own /health that failed.",
    &[],
);

pub async fn run(mut address: SocketAddr, metrics: Registry) {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let (duration, failures) = (DURATION.with(&metrics, &[]), FAILURES.with(&metrics, &[]));
    loop {
        let start = Instant::now();
        let passed = matches!(timeout(TIMEOUT, is_healthy(address)).await, Ok(Ok(true)));
        duration.observe_duration(start.elapsed());
        failures.add((!passed).into());
        sleep(PERIOD).await;
    }
}

async fn is_healthy(address: SocketAddr) -> io::Result<bool> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(b"GET /health HTTP/1.0\r\n\r\n").await?;
    let mut response = Vec::new();
    stream.take(MAX_RESPONSE).read_to_end(&mut response).await?;
    Ok(response.starts_with(b"HTTP/1.0 200 "))
}
