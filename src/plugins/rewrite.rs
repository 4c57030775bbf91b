//! `rewrite`.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub(super) fn load(directives: &[&Directive], _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    Err(directives[0].error("`rewrite` is not supported yet"))
}
