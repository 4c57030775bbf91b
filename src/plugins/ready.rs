//! `ready`: a readiness endpoint.

use super::common::http_address;
use super::{Monitor, Setup};
use crate::corefile::{Diagnostic, Directive};

const DEFAULT_ADDRESS: &str = ":8181";
const MONITORS: [(&str, Monitor); 2] =
    [("until-ready", Monitor::UntilReady), ("continuously", Monitor::Continuously)];

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let address = http_address::read(directive, DEFAULT_ADDRESS)?;
    let mut monitor = Monitor::UntilReady;
    for option in &directive.options {
        option.name.choice("option", &[("monitor", ())])?;
        let [mode] = option.exactly("until-ready|continuously")?;
        monitor = mode.choice("mode", &MONITORS)?;
    }
    setup.settings.ready = Some((address, monitor));
    Ok(())
}
