//! Noticing an upstream that replies, but with an error for nearly everything.

use std::fmt;
use std::time::{Duration, Instant};

use crate::dns::wire::Rcode;
use crate::support::rate::RateLimiter;

/// How many of the latest replies are looked at.
const WINDOW: u32 = 10;
const WINDOW_MASK: u16 = (1 << WINDOW) - 1;
/// This many errors are enough if there has been nothing else.
const MIN_SAMPLES: u32 = 5;
/// How long the finding lasts without a new error, as when the upstream is no longer asked.
const FINDING_TTL: Duration = Duration::from_secs(600);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyCode {
    /// An answer, NXDOMAIN or NODATA.
    Sound,
    Error(Rcode),
    /// REFUSED without a question section: the server rejects every query from this host.
    AccessDenied,
}

/// The code of nearly all of an upstream's replies. It displays as a phrase to follow the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UsualError(pub Rcode);

impl fmt::Display for UsualError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rcode::REFUSED => {
                f.write_str("refuses nearly every query (REFUSED): it may not admit this host")
            }
            Rcode::NOERROR => {
                f.write_str("answers nearly every query with nothing: it does not recurse")
            }
            other => write!(f, "answers nearly every query with {other}"),
        }
    }
}

/// A change to report in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorChange {
    Began(UsualError),
    Ended,
}

pub struct ErrorWindow {
    /// A bit for each of the latest replies, set for an error.
    history: u16,
    samples: u32,
    /// The usual error and when it was last seen, while nearly all replies are errors.
    usual: Option<(Rcode, Instant)>,
    is_reported: bool,
    reports: RateLimiter,
}

impl Default for ErrorWindow {
    fn default() -> Self {
        let reports = RateLimiter::new(REPORT_INTERVAL, 1);
        Self { history: 0, samples: 0, usual: None, is_reported: false, reports }
    }
}

impl ErrorWindow {
    pub fn add(&mut self, now: Instant, code: ReplyCode) -> Option<ErrorChange> {
        let (new_bits, error) = match code {
            ReplyCode::Sound => (0, None),
            ReplyCode::Error(rcode) => (1, Some(rcode)),
            ReplyCode::AccessDenied => (WINDOW_MASK, Some(Rcode::REFUSED)),
        };
        self.history = (self.history << 1 | new_bits) & WINDOW_MASK;
        self.samples = (self.samples + 1).min(WINDOW);
        let errors = self.history.count_ones();
        let is_usual = errors >= self.samples.clamp(MIN_SAMPLES, WINDOW - 1);
        match error {
            Some(rcode) if is_usual || self.usual.is_some() => {
                self.usual = Some((rcode, now));
                let should_report = !self.is_reported && self.reports.take(now);
                self.is_reported |= should_report;
                should_report.then_some(ErrorChange::Began(UsualError(rcode)))
            }
            None if errors <= self.samples / 2 => {
                self.usual = None;
                std::mem::take(&mut self.is_reported).then_some(ErrorChange::Ended)
            }
            Some(_) | None => None,
        }
    }

    pub fn usual(&self, now: Instant) -> Option<UsualError> {
        self.usual.filter(|(_, seen)| now < *seen + FINDING_TTL).map(|(rcode, _)| UsualError(rcode))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each change, with the position of the reply that caused it. `e` is an error.
    fn changes(replies: &str) -> Vec<(usize, ErrorChange)> {
        let (now, mut errors) = (Instant::now(), ErrorWindow::default());
        let code = |kind| match kind {
            'e' => ReplyCode::Error(Rcode::SERVFAIL),
            'd' => ReplyCode::AccessDenied,
            _ => ReplyCode::Sound,
        };
        let replies = replies.char_indices();
        replies.filter_map(|(at, kind)| Some((at, errors.add(now, code(kind))?))).collect()
    }

    #[test]
    fn nearly_all_errors_are_reported_once_and_so_is_their_end() {
        let began = ErrorChange::Began(UsualError(Rcode::SERVFAIL));
        assert_eq!(changes("eeeeeeeeee......"), [(4, began), (14, ErrorChange::Ended)]);
        assert_eq!(changes("....eeee.eeeeeee"), [(13, began)]);
        assert_eq!(changes(&"eee.".repeat(10)), []);
    }

    #[test]
    fn one_denial_of_access_is_enough() {
        assert_eq!(changes("....d"), [(4, ErrorChange::Began(UsualError(Rcode::REFUSED)))]);
    }
}
