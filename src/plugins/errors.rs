//! `errors`: logs the failures of later plugins, one by one or counted.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use regex::Regex;
use tokio::sync::Notify;

use super::Setup;
use crate::chain::{Outcome, Plugin, Request, Skipping};
use crate::corefile::{Diagnostic, Directive};
use crate::support::log::{self, Level};
use crate::support::task::Task;

const LEVELS: [(&str, Level); 4] = [
    ("error", Level::Error),
    ("warning", Level::Warning),
    ("info", Level::Info),
    ("debug", Level::Debug),
];

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    if let [output] = directive.arguments(..=1, "[stdout]")? {
        output.choice("output", &[("stdout", ())])?;
    }
    let mut rules = Vec::new();
    for option in &directive.options {
        match option.name.as_str() {
            "consolidate" => rules.push(Arc::new(Consolidation::parse(option)?)),
            // Accepted and ignored: a panic always logs its message and location.
            "stacktrace" => _ = option.exactly::<0>("")?,
            _ => return Err(option.name.unknown("option", &["consolidate", "stacktrace"])),
        }
    }
    let _reporters = rules.iter().map(|rule| setup.spawn(rule.clone().report())).collect();
    setup.add(Errors { rules, _reporters });
    Ok(())
}

struct Errors {
    rules: Vec<Arc<Consolidation>>,
    _reporters: Vec<Task>,
}

impl Plugin for Errors {
    fn on_reply(&self, request: &Request<'_>, outcome: &mut Outcome, _reply: &mut Vec<u8>) {
        let Outcome::Failed(failure) = outcome else { return };
        if failure.text.is_empty() {
            return;
        }
        let level = match self.rules.iter().find(|rule| rule.pattern.is_match(&failure.text)) {
            Some(rule) => rule.count(),
            None => Some(Level::Error),
        };
        let Some(level) = level else { return };
        let (rcode, name, qtype) = (failure.rcode.0, request.query.name(), request.query.qtype);
        log::write(level, format_args!("plugin/errors: {rcode} {name} {qtype}: {}", failure.text));
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::All
    }
}

/// Logs the pending counts, so that a reload or an exit does not lose them.
impl Drop for Errors {
    fn drop(&mut self) {
        self.rules.iter().for_each(|rule| rule.flush());
    }
}

/// One `consolidate` line, and the errors that it has matched in its current period.
struct Consolidation {
    period: Duration,
    pattern: Regex,
    level: Level,
    show_first: bool,
    matched: AtomicU64,
    period_began: Notify,
}

impl Consolidation {
    fn parse(option: &Directive) -> Result<Self, Diagnostic> {
        let usage = || option.usage("DURATION REGEX [LEVEL] [show_first]");
        let [period, pattern, rest @ ..] = option.args.as_slice() else { return Err(usage()) };
        let (level, show_first) = match rest {
            [level @ .., last] if last.as_str() == "show_first" => (level, true),
            level => (level, false),
        };
        Ok(Self {
            period: period.duration()?,
            pattern: pattern.parse("a regular expression")?,
            level: match level {
                [] => Level::Error,
                [level] => level.choice("log level", &LEVELS)?,
                _ => return Err(usage()),
            },
            show_first,
            matched: AtomicU64::new(0),
            period_began: Notify::new(),
        })
    }

    /// Counts an error. Returns a level if the error should also be logged in full.
    fn count(&self) -> Option<Level> {
        if self.matched.fetch_add(1, Relaxed) > 0 {
            return None;
        }
        self.period_began.notify_one();
        self.show_first.then_some(self.level)
    }

    async fn report(self: Arc<Self>) {
        loop {
            self.period_began.notified().await;
            tokio::time::sleep(self.period).await;
            self.flush();
        }
    }

    fn flush(&self) {
        let count = self.matched.swap(0, Relaxed);
        if count > u64::from(self.show_first) {
            let (pattern, period) = (&self.pattern, GoDuration(self.period));
            log::write(
                self.level,
                format_args!(
                    "plugin/errors: {count} errors like '{pattern}' occurred in last {period}"
                ),
            );
        }
    }
}

/// Displays as in Go, which is what log parsers expect.
struct GoDuration(Duration);

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.0.as_secs();
        let seconds = Duration::new(whole % 60, self.0.subsec_nanos()).as_secs_f64();
        match (whole / 3600, whole / 60 % 60) {
            (0, 0) if self.0.is_zero() => f.write_str("0s"),
            (0, 0) => write!(f, "{:?}", self.0),
            (0, minutes) => write!(f, "{minutes}m{seconds}s"),
            (hours, minutes) => write!(f, "{hours}h{minutes}m{seconds}s"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_written_as_in_go() {
        let cases =
            [(0, "0s"), (250, "250ms"), (1500, "1.5s"), (300_000, "5m0s"), (3_601_000, "1h0m1s")];
        for (milliseconds, text) in cases {
            assert_eq!(GoDuration(Duration::from_millis(milliseconds)).to_string(), text);
        }
    }
}
