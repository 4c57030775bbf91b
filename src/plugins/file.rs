//! `file`.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub(super) fn load(directives: &[&Directive], _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    Err(directives[0].error("`file` is not supported yet"))
}
