//! dnsperf, DNS-OARC's load generator, as a cross-check of our own.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{LoadStats, TIMEOUT, WINDOW};
use crate::common::server::Server;

/// `data` has a line for each query.
pub fn drive(program: &Path, server: &Server, data: &Path, length: Duration) -> Result<LoadStats> {
    let address = server.address();
    let output = Command::new(program)
        .args(["-s", &address.ip().to_string(), "-p", &address.port().to_string()])
        .args(["-l", &length.as_secs_f64().to_string(), "-t", &TIMEOUT.as_secs().to_string()])
        .args(["-q", &WINDOW.to_string(), "-c", "4", "-d"])
        .arg(data)
        .output()?;
    ensure!(output.status.success(), "dnsperf: {}", String::from_utf8_lossy(&output.stderr));
    let report = String::from_utf8_lossy(&output.stdout);
    let figure = |label: &str| {
        let (_, rest) = report.split_once(label)?;
        rest.split_whitespace().next()?.parse::<f64>().ok()
    };
    let needed = |label| figure(label).with_context(|| format!("no {label:?} in:\n{report}"));
    let right = figure("NOERROR").unwrap_or_default();
    Ok(LoadStats {
        right: right as u64,
        unanswered: (needed("Queries sent:")? - right) as u64,
        elapsed: Duration::try_from_secs_f64(needed("Run time (s):")?)?,
        latencies: Vec::new(),
    })
}
