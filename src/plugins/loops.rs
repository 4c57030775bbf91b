//! `loop`: accepted for CoreDNS's sake. Loops are detected in every block that forwards.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub fn load(directive: &Directive, _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.exactly::<0>("")?;
    directive.no_options()
}
