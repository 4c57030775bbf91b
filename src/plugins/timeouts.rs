//! `timeouts`: the limits of a listener's connections.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

const OPTIONS: [&str; 4] = ["read", "write", "idle", "maxtcpqueries"];
const ALLOWED: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(24);

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.exactly::<0>("{ OPTIONS }")?;
    if directive.options.is_empty() {
        let help = format!("add a block with one of: {}", OPTIONS.join(", "));
        return Err(directive.error("`timeouts` sets nothing").help(help));
    }
    let timeouts = setup.settings.timeouts.get_or_insert_default();
    for option in &directive.options {
        match option.name.as_str() {
            "read" => timeouts.read = timeout(option)?,
            "write" => timeouts.write = timeout(option)?,
            "idle" => timeouts.idle = timeout(option)?,
            "maxtcpqueries" => timeouts.max_queries = query_limit(option)?,
            _ => return Err(option.name.unknown("option", &OPTIONS)),
        }
    }
    Ok(())
}

/// Unlike other durations, a bare number is accepted, as seconds.
fn timeout(option: &Directive) -> Result<Duration, Diagnostic> {
    let [value] = option.exactly("DURATION")?;
    let timeout = value.text.parse().map(Duration::from_secs).or_else(|_| value.duration())?;
    if !ALLOWED.contains(&timeout) {
        return Err(value.error(format!("`{}` is not from 1s to 24h", value.text)));
    }
    Ok(timeout)
}

fn query_limit(option: &Directive) -> Result<Option<u64>, Diagnostic> {
    let [limit] = option.exactly("COUNT")?;
    if limit.as_str() == "-1" {
        return Ok(None);
    }
    let count = limit.integer(1..=u32::MAX).map_err(|error| error.help("-1 means no limit"))?;
    Ok(Some(count.into()))
}
