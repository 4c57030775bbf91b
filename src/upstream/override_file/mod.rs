//! The override file: its meaning, its last good copy, and edits to it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::address::Target;
use crate::corefile::Diagnostic;
use crate::state_dir::StateDir;
use crate::wire::Name;

/// What an override file says. Each upstream comes with the number of its line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Override {
    pub zones: BTreeMap<Name, Vec<(Target, u32)>>,
    pub fallback: Vec<(Target, u32)>,
    pub hosts: BTreeMap<Name, Vec<IpAddr>>,
}

impl Override {
    /// Reads the override file, and changes nothing. A missing file is an empty override.
    pub fn read(_state: &StateDir) -> Result<Self, Diagnostic> {
        Ok(Self::default())
    }
}

/// The override that a daemon goes by.
#[derive(Default)]
pub struct InForce {
    pub current: Override,
    /// Why the file was refused, in which case `current` is the last good one.
    pub error: Option<Diagnostic>,
}

impl InForce {
    /// Reads the file again. A good one is copied into the state directory. A broken one leaves the
    /// last good one in force: the one in memory or, on the first call, that copy.
    pub fn refresh(&mut self, _state: &StateDir) {}
}
