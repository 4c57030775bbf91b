//! `loop`: accepted for CoreDNS compatibility. Every block that forwards detects loops anyway.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub fn load(directive: &Directive, _setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    super::common::bare(&[directive])
}
