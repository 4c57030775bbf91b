//! `multisocket`: how many UDP sockets a listener has.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

const MAX_SOCKETS: usize = 1024;

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    // No count means one socket per core, which is already the default.
    if let [count] = directive.arguments(..=1, "[COUNT]")? {
        setup.settings.sockets = Some(count.integer(1..=MAX_SOCKETS)?);
    }
    Ok(())
}
