//! `k8s_external`, in a build without the cargo feature `kubernetes`.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};
use crate::k8s::NOT_BUILT;

pub fn load(directives: &[&Directive], _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let refuse =
        |it: &&Directive| Err(it.error(format!("`k8s_external` is not available: {NOT_BUILT}")));
    directives.iter().try_for_each(refuse)
}
