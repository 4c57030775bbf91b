//! `loop`: accepted for CoreDNS compatibility. Every block that forwards detects loops anyway.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub fn load(directive: &Directive, _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.exactly::<0>("")?;
    directive.no_options()
}
