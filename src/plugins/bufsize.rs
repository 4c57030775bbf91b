//! `bufsize`: a ceiling on the EDNS size of queries, to keep replies from being fragmented.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{CLASSIC_UDP_SIZE, SAFE_UDP_SIZE};

const MAX_SIZE: u16 = 4096;

/// If a block has several `bufsize` lines, the first wins.
pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    let size = match directive.arguments(..=1, "[SIZE]")? {
        [size] => size.integer(CLASSIC_UDP_SIZE..=MAX_SIZE)?,
        _ => SAFE_UDP_SIZE,
    };
    setup.settings.options.udp_size.get_or_insert(size);
    Ok(())
}
