//! `ready`.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub(super) fn load(directive: &Directive, _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    Err(directive.error("`ready` is not supported yet"))
}
