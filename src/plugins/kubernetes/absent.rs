//! `kubernetes`, in a build without the cargo feature of that name.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};
use crate::k8s::NOT_BUILT;

pub fn load(directive: &Directive, _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    Err(directive.error(format!("`kubernetes` is not available: {NOT_BUILT}")))
}
