//! The waits that API servers have asked for.
//!
//! They are kept by host and port for the whole process, so that one refusal holds back every
//! directive and `k8s://` upstream that uses the server, and a reload does not end the wait.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use http::HeaderValue;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;

/// Answers grow stale during a wait, so a mistaken value must not last for hours.
const MAX_WAIT: Duration = Duration::from_secs(120);
/// The most that is added to a wait, so that a cluster's nodes do not all come back at once.
const JITTER: f64 = 0.25;

static ENDS: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// A `Retry-After` header holds seconds or a date (RFC 9110).
pub fn parse(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?;
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = DateTimeParser::new().parse_timestamp(text).ok()?;
    SystemTime::from(date).duration_since(SystemTime::now()).ok()
}

/// A longer wait that is under way stays in force.
pub fn start(authority: &str, wait: Duration) {
    let now = Instant::now();
    let mut ends = ENDS.lock();
    ends.retain(|_, end| *end > now);
    let end = ends.entry(authority.to_owned()).or_insert(now);
    *end = (now + wait.min(MAX_WAIT)).max(*end);
}

pub fn remaining(authority: &str) -> Option<Duration> {
    ENDS.lock().get(authority)?.checked_duration_since(Instant::now())
}

pub async fn wait(authority: &str) {
    while let Some(left) = remaining(authority) {
        tokio::time::sleep(left.mul_f64(1.0 + rand::random_range(0.0..JITTER))).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_capped_never_shortened_and_for_one_server() {
        start("busy.test:443", Duration::MAX);
        start("busy.test:443", Duration::ZERO);
        assert!((MAX_WAIT / 2..=MAX_WAIT).contains(&remaining("busy.test:443").unwrap()));
        assert_eq!(remaining("other.test:443"), None);
    }
}
