//! `reload`: how often to look for a changed Corefile.

use std::time::Duration;

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
const DEFAULT_JITTER: Duration = Duration::from_secs(15);
const MIN_INTERVAL: Duration = Duration::from_secs(2);
const MIN_JITTER: Duration = Duration::from_secs(1);

/// If a block has several `reload` lines, the first wins.
pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    let arguments = directive.arguments(..=2, "[INTERVAL [JITTER]]")?;
    let (mut interval, mut jitter) = (DEFAULT_INTERVAL, DEFAULT_JITTER);
    if let Some(token) = arguments.first() {
        interval = token.duration()?;
        if interval < MIN_INTERVAL {
            return Err(token.error(format!("the interval must be at least {MIN_INTERVAL:?}")));
        }
    }
    if let Some(token) = arguments.get(1) {
        jitter = token.duration()?;
        if !jitter.is_zero() && jitter < MIN_JITTER {
            return Err(token.error(format!("the jitter must be 0, or at least {MIN_JITTER:?}")));
        }
    }
    setup.settings.reload.get_or_insert(period(interval, jitter, rand::random()));
    Ok(())
}

/// Adds jitter so that replicas do not all reload at once. `draw` is random, from 0 to 1.
fn period(interval: Duration, jitter: Duration, draw: f64) -> Duration {
    let jitter = jitter.min(interval / 2);
    interval - jitter / 2 + jitter.mul_f64(draw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_jitter_is_centred_and_capped_at_half_the_interval() {
        let seconds = |interval, draw| {
            period(Duration::from_secs(interval), DEFAULT_JITTER, draw).as_secs_f64()
        };
        assert_eq!([seconds(30, 0.0), seconds(30, 1.0)], [22.5, 37.5]);
        assert_eq!([seconds(2, 0.0), seconds(2, 1.0)], [1.5, 2.5]);
    }
}
