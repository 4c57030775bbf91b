//! `kubernetes`, in a build without the cargo feature of that name.

use super::Setup;
use crate::cluster::NOT_BUILT;
use crate::corefile::{Diagnostic, Directive};

pub(super) fn load(directive: &Directive, _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    Err(directive.error(format!("`kubernetes` is not available: {NOT_BUILT}")))
}
