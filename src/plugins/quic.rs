//! `quic`: the limits of a block's `quic://` listeners.

use super::Setup;
use super::common::listener_limits::{check, set_once};
use crate::corefile::{Diagnostic, Directive};

/// Each stream that a client may open takes memory from the start of its connection.
const MAX_STREAMS: u64 = 4096;
/// More than the connections' memory could hold.
const MAX_POOL_SIZE: u64 = 1 << 20;

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    check(directive, setup)?;
    let (mut streams, mut pool_size) = (None, None);
    for option in &directive.options {
        let slot = match option.name.as_str() {
            "max_streams" => &mut streams,
            "worker_pool_size" => &mut pool_size,
            _ => return Err(option.name.unknown("option", &["max_streams", "worker_pool_size"])),
        };
        set_once(slot, option, 1..=u32::MAX.into())?;
    }
    if streams > Some(MAX_STREAMS) {
        setup.warn(directive.error(format!("`max_streams` is lowered to {MAX_STREAMS}")));
    }
    let limits = &mut setup.settings.limits;
    limits.max_streams = streams.map(|count| count.min(MAX_STREAMS) as u32);
    limits.worker_pool_size = pool_size.map(|count| count.min(MAX_POOL_SIZE) as usize);
    Ok(())
}
