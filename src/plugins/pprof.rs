//! `pprof`: accepted so that a Corefile loads, but there is no Go runtime to profile.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.arguments(..=1, "[ADDRESS]")?;
    for option in &directive.options {
        option.name.choice("option", &[("block", ())])?;
        option.arguments(..=1, "[RATE]")?;
    }
    setup.warn(
        directive
            .error("`pprof` has no effect: it profiles the Go runtime")
            .help("remove it, and profile with perf"),
    );
    Ok(())
}
