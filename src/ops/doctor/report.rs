//! What the checks found, as JSON and for a terminal.

use std::collections::BTreeMap;
use std::fmt;

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::ops::discovery::{Fact, Unavailable, listed};
use crate::support::log::OneLine;

/// It displays with colour codes, so print it through `anstream`.
#[derive(Serialize)]
pub struct Report {
    examined: Examined,
    /// The worst first.
    findings: Vec<Finding>,
    skipped: Vec<Skipped>,
    /// The checks that ran in full and found nothing.
    passed: Vec<&'static str>,
}

/// A description of each thing that was examined, or the reason why it was not.
#[derive(Serialize)]
pub(super) struct Examined {
    pub host: String,
    pub cluster: String,
    pub daemon: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    /// Names fail to resolve, or will at the next restart, or an input cannot be read.
    Error,
    /// Some names may fail, or something will go wrong given time.
    Warning,
    Info,
}

#[derive(Serialize)]
struct Finding {
    id: &'static str,
    severity: Severity,
    message: String,
    /// A shell command.
    fix: String,
}

#[derive(Serialize)]
struct Skipped {
    id: &'static str,
    reason: String,
}

/// One check's findings, and its reasons for skipping any part.
pub(super) struct Notes {
    id: &'static str,
    findings: Vec<Finding>,
    pub reasons: Vec<Unavailable>,
}

impl Notes {
    pub fn new(id: &'static str) -> Self {
        Self { id, findings: Vec::new(), reasons: Vec::new() }
    }

    pub fn add(&mut self, severity: Severity, message: String, fix: String) {
        self.findings.push(Finding { id: self.id, severity, message, fix });
    }

    pub fn count(&self) -> usize {
        self.findings.len()
    }

    /// Records that the check, or a part of it, could not run.
    pub fn skip(&mut self, reason: Unavailable) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    /// The value of an optional fact. If it is unavailable, the check is marked as partly skipped.
    pub fn if_known<T>(&mut self, fact: Fact<T>) -> Option<T> {
        fact.map_err(|reason| self.skip(reason)).ok()
    }
}

impl Report {
    pub(super) fn new(examined: Examined) -> Self {
        Self { examined, findings: Vec::new(), skipped: Vec::new(), passed: Vec::new() }
    }

    pub(super) fn add(&mut self, Notes { id, findings, reasons }: Notes) {
        if !reasons.is_empty() {
            let reasons = Vec::from_iter(reasons.iter().map(Unavailable::to_string));
            self.skipped.push(Skipped { id, reason: reasons.join("; ") });
        } else if findings.is_empty() {
            self.passed.push(id);
        }
        self.findings.extend(findings);
        self.findings.sort_by_key(|finding| finding.severity);
    }

    pub fn has_errors(&self) -> bool {
        self.count(Severity::Error) > 0
    }

    fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bold = Style::new().bold();
        let Examined { host, cluster, daemon } = &self.examined;
        for (label, text) in [("Host", host), ("Cluster", cluster), ("Daemon", daemon)] {
            writeln!(f, "{bold}{label:8}{bold:#} {}", OneLine(text))?;
        }
        for Finding { id, severity, message, fix } in &self.findings {
            let (word, colour) = match severity {
                Severity::Error => ("error", AnsiColor::Red),
                Severity::Warning => ("warning", AnsiColor::Yellow),
                Severity::Info => ("info", AnsiColor::Cyan),
            };
            let style = colour.on_default().bold();
            writeln!(f, "\n{style}{word}[{id}]{style:#}: {}", OneLine(message))?;
            writeln!(f, "  {bold}fix:{bold:#} {}", OneLine(fix))?;
        }
        let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Skipped { id, reason } in &self.skipped {
            by_reason.entry(reason).or_default().push(id);
        }
        if !by_reason.is_empty() {
            writeln!(f, "\n{bold}Skipped, in whole or in part{bold:#}")?;
        }
        for (reason, ids) in by_reason {
            writeln!(f, "  {}\n    {}", listed(ids), OneLine(reason))?;
        }
        writeln!(
            f,
            "\n{}, {}; {} passed, {} skipped",
            counted(self.count(Severity::Error), "error"),
            counted(self.count(Severity::Warning), "warning"),
            counted(self.passed.len(), "check"),
            self.skipped.len(),
        )
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
