//! The zones that a directive applies to.

use super::wire::{Name, NameRef};

/// A few zones, longest first.
#[derive(Clone, Debug, Default)]
pub struct Zones(Vec<Name>);

impl Zones {
    /// The longest zone that holds `name`.
    pub fn longest_match(&self, name: NameRef<'_>) -> Option<&Name> {
        self.0.iter().find(|zone| name.is_within(zone.as_ref()))
    }

    /// Whether any of them is `zone` or lies under it.
    pub fn any_within(&self, zone: NameRef<'_>) -> bool {
        self.0.iter().any(|found| found.as_ref().is_within(zone))
    }

    pub fn covers(&self, name: NameRef<'_>) -> bool {
        self.longest_match(name).is_some()
    }
}

impl From<Vec<Name>> for Zones {
    fn from(mut zones: Vec<Name>) -> Self {
        zones.sort_by_key(|zone| std::cmp::Reverse(zone.as_ref().wire().len()));
        Self(zones)
    }
}
