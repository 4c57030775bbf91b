//! The waits that API servers have asked for.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use http::HeaderValue;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;

/// Answers grow stale during a wait, so a mistaken value must not last for hours.
const MAX_WAIT: Duration = Duration::from_secs(120);
/// The most that is added to a wait, so that a cluster's nodes do not all come back at once.
const JITTER: f64 = 0.25;

/// A `Retry-After` header holds seconds or a date (RFC 9110).
pub fn parse(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?;
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = DateTimeParser::new().parse_timestamp(text).ok()?;
    SystemTime::from(date).duration_since(SystemTime::now()).ok()
}

/// When each server's wait ends, by host and port. So one refusal delays every directive and
/// `k8s://` upstream that uses the server.
#[derive(Default)]
pub struct RetryAfter(Mutex<BTreeMap<String, Instant>>);

impl RetryAfter {
    /// Never shortens a wait that is under way.
    pub fn start(&self, authority: &str, wait: Duration) {
        let now = Instant::now();
        let mut ends = self.0.lock();
        ends.retain(|_, end| *end > now);
        let end = ends.entry(authority.to_owned()).or_insert(now);
        *end = (now + wait.min(MAX_WAIT)).max(*end);
    }

    pub async fn wait(&self, authority: &str) {
        while let Some(left) = self.remaining(authority) {
            tokio::time::sleep(left.mul_f64(1.0 + rand::random_range(0.0..JITTER))).await;
        }
    }

    fn remaining(&self, authority: &str) -> Option<Duration> {
        self.0.lock().get(authority)?.checked_duration_since(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_capped_never_shortened_and_for_one_server() {
        let waits = RetryAfter::default();
        waits.start("busy.test:443", Duration::MAX);
        waits.start("busy.test:443", Duration::ZERO);
        assert!((MAX_WAIT / 2..=MAX_WAIT).contains(&waits.remaining("busy.test:443").unwrap()));
        assert_eq!(waits.remaining("other.test:443"), None);
    }
}
