//! `trace`: accepted so that a Corefile loads, but no spans are made.

use super::Setup;
use super::common::lowered;
use crate::corefile::{Diagnostic, Directive};

/// Each with the least number of values. None takes more than one.
const OPTIONS: [(&str, usize); 7] = [
    ("every", 1),
    ("service", 1),
    ("client_server", 0),
    ("datadog_analytics_rate", 0),
    ("zipkin_max_backlog_size", 1),
    ("zipkin_max_batch_size", 1),
    ("zipkin_max_batch_interval", 1),
];

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    if let [kind, _] = directive.arguments(..=2, "[[zipkin|datadog] ENDPOINT]")? {
        lowered(kind).choice("kind of endpoint", &[("zipkin", ()), ("datadog", ())])?;
    }
    for option in &directive.options {
        option.arguments(option.name.choice("option", &OPTIONS)?..=1, "VALUE")?;
    }
    let warning = directive.error("`trace` has no effect: unloop sends no spans");
    setup.warn(warning.help("remove it, and follow a query with `unloop query`"));
    Ok(())
}
