//! `debug`: turns on `[DEBUG]` lines in the log.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    directive.exactly::<0>("")?;
    setup.settings.debug = true;
    Ok(())
}
