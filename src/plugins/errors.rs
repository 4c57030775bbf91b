//! `errors`.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub(super) fn load(directive: &Directive, _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    Err(directive.error("`errors` is not supported yet"))
}
