//! The syntax that `https` and `quic` share.

use std::ops::RangeInclusive;

use crate::corefile::{Diagnostic, Directive};
use crate::plugins::Setup;

/// Checks a directive that is named after a scheme, and takes no arguments.
pub fn check(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.exactly::<0>("{ OPTIONS }")?;
    let scheme = format!("{}://", directive.name.text);
    if !setup.server_zones.iter().any(|it| it.server.starts_with(&scheme)) {
        setup.warn(directive.error(format!("this has no effect: the block has no {scheme} key")));
    }
    Ok(())
}

/// Reads an option's number into `slot`, which must still be empty.
pub fn set_once(
    slot: &mut Option<u64>,
    option: &Directive,
    range: RangeInclusive<u64>,
) -> Result<(), Diagnostic> {
    let [count] = option.exactly("COUNT")?;
    match slot.replace(count.integer(range)?) {
        Some(_) => Err(option.error(format!("`{}` is already set", option.name.text))),
        None => Ok(()),
    }
}
