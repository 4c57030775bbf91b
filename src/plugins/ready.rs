//! `ready`: a readiness endpoint.

use super::common::http_address;
use super::{ReadyMode, Setup};
use crate::corefile::{Diagnostic, Directive};

const DEFAULT_ADDRESS: &str = ":8181";
const MONITORS: [(&str, ReadyMode); 2] =
    [("until-ready", ReadyMode::UntilReady), ("continuously", ReadyMode::Continuously)];

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let address = http_address::read(directive, DEFAULT_ADDRESS)?;
    let mut monitor = ReadyMode::UntilReady;
    for option in &directive.options {
        option.name.choice("option", &[("monitor", ())])?;
        let [mode] = option.exactly("until-ready|continuously")?;
        monitor = mode.choice("mode", &MONITORS)?;
    }
    setup.settings.ready = Some((address, monitor));
    Ok(())
}
