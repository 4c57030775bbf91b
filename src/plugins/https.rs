//! `https`: the limits of a block's `https://` listeners.

use super::Setup;
use super::common::listener_limits::{check, set_once};
use crate::corefile::{Diagnostic, Directive};

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    check(directive, setup)?;
    let mut connections = None;
    for option in &directive.options {
        match option.name.as_str() {
            "max_connections" => set_once(&mut connections, option, 0..=u32::MAX.into())?,
            _ => return Err(option.name.unknown("option", &["max_connections"])),
        }
    }
    setup.settings.limits.max_connections =
        connections.map(|count| if count == 0 { usize::MAX } else { count as usize });
    Ok(())
}
