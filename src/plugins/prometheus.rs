//! `prometheus`.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub(super) fn load(directive: &Directive, _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    Err(directive.error("`prometheus` is not supported yet"))
}

/// Counts a query that its listener refused before it reached any chain.
pub(super) fn count_dropped(
    _server: &str,
    _query: &crate::wire::Query<'_>,
    _client: &super::Client,
    _reply: &[u8],
) {
}

/// Exports `coredns_plugin_enabled` for the blocks of the configuration now in force: each block's
/// places with the names of its directives.
pub fn announce_enabled<'a>(
    _blocks: impl Iterator<Item = (&'a [super::Place], &'a [&'static str])>,
) {
}
