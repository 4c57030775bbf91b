//! The names that probes ask for: `unloop-NONCE.SUFFIX`.

use rand::{Rng, RngExt};

use crate::dns::wire::{Name, NameRef};

const MARKER: &str = "unloop-";
/// Hexadecimal survives a change of letter case.
const NONCE_DIGITS: usize = 24;
/// Stubs keep single-label names to themselves, so a probe of a whole zone has this second label.
const ZONE_LABEL: &[u8] = b"loop-probe";

/// 96 random bits: unguessable, and used once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Nonce(u128);

impl Nonce {
    pub fn new(rng: &mut impl Rng) -> Self {
        Self(rng.random::<u128>() >> (u128::BITS as usize - 4 * NONCE_DIGITS))
    }

    /// The name that tests whether `suffix` comes back, unless that would be too long.
    pub fn name_under(self, suffix: NameRef<'_>, is_whole_zone: bool) -> Option<Name> {
        let padded = is_whole_zone.then(|| suffix.child(ZONE_LABEL).ok()).flatten();
        let label = format!("{MARKER}{:0NONCE_DIGITS$x}", self.0);
        padded.as_ref().map_or(suffix, Name::as_ref).child(label.as_bytes()).ok()
    }
}

/// The nonce in a probe's name, be it ours or another unloop's.
#[inline]
pub fn nonce_of(name: NameRef<'_>) -> Option<Nonce> {
    let digits = name.split_first()?.0.strip_prefix(MARKER.as_bytes())?;
    if digits.len() != NONCE_DIGITS || !digits.iter().all(u8::is_ascii_hexdigit) {
        return None;
    }
    u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().map(Nonce)
}

/// The longest suffix of `name` that a probe's label fits in front of.
pub fn longest_probeable(name: NameRef<'_>) -> NameRef<'_> {
    let fits = |suffix: &NameRef<'_>| suffix.wire().len() + 1 + MARKER.len() + NONCE_DIGITS <= 255;
    name.ancestors().find(fits).unwrap_or(NameRef::ROOT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nonce_survives_upper_case_and_ordinary_names_have_none() {
        let nonce = Nonce::new(&mut rand::rng());
        let name = nonce.name_under(NameRef::ROOT, true).unwrap();
        assert_eq!(name.as_ref().labels().count(), 2);
        let shouted: Name = name.to_string().to_uppercase().parse().unwrap();
        assert_eq!(nonce_of(shouted.as_ref()), Some(nonce));
        assert_eq!(nonce_of("unloop-1.example".parse::<Name>().unwrap().as_ref()), None);
    }

    #[test]
    fn the_longest_name_can_be_probed_through_an_ancestor() {
        let name: Name = "a.".repeat(127).parse().unwrap();
        let nonce = Nonce::new(&mut rand::rng());
        assert_eq!(nonce.name_under(name.as_ref(), false), None);
        assert!(nonce.name_under(longest_probeable(name.as_ref()), false).is_some());
    }
}
