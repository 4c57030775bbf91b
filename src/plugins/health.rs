//! `health`: a liveness endpoint, and the lameduck period.

use super::Setup;
use super::common::http_address;
use crate::corefile::{Diagnostic, Directive};

const DEFAULT_ADDRESS: &str = ":8080";

/// If a block has several `health` lines, the last wins.
pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    setup.settings.health = Some(http_address::read(directive, DEFAULT_ADDRESS)?);
    for option in &directive.options {
        option.name.choice("option", &[("lameduck", ())])?;
        let [period] = option.exactly("DURATION")?;
        setup.settings.lameduck = period.duration()?;
    }
    Ok(())
}
