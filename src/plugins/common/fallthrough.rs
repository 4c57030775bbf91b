//! The `fallthrough [ZONES...]` option.

use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::dns::wire::{Name, NameRef};

/// The names that a plugin hands on when it has no answer for them. By default, none.
#[derive(Clone, Debug, Default)]
pub struct Fallthrough(Zones);

impl Fallthrough {
    /// Reads the option's line. Without arguments it covers every name.
    pub fn parse(option: &Directive) -> Result<Self, Diagnostic> {
        option.no_options()?;
        if option.args.is_empty() {
            return Ok(Self(vec![Name::root()].into()));
        }
        let zones = option.args.iter().map(Token::zones).collect::<Result<Vec<_>, _>>()?;
        Ok(Self(zones.concat().into()))
    }

    pub fn covers(&self, name: NameRef<'_>) -> bool {
        self.0.covers(name)
    }
}
