//! `cancel`: a deadline for each query.

use std::time::Duration;

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

/// Just beyond the five seconds after which libc gives up.
const DEFAULT: Duration = Duration::from_millis(5001);

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    setup.settings.options.timeout = Some(match directive.arguments(..=1, "[DURATION]")? {
        [limit] if limit.duration()?.is_zero() => {
            return Err(limit.error("a deadline of 0 would fail every query"));
        }
        [limit] => limit.duration()?,
        _ => DEFAULT,
    });
    Ok(())
}
