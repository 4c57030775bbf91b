//! What several directives share.

pub mod editing;
mod followed;
pub mod go_regex;
pub mod http_address;
pub mod settings;
pub mod setup;
pub mod stanza;

pub use followed::{Files, Followed, LoadError, Need, Refresh};

use crate::chain::{Failure, Step};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::dns::wire::{ErrorCode, ExtendedError, Name, Rcode};

/// The zones that `words` name, or `default` if there are none.
pub fn zones_or(words: &[Token], default: &[Name]) -> Result<Vec<Name>, Diagnostic> {
    let zones = words.iter().map(Token::zones).collect::<Result<Vec<_>, _>>()?;
    Ok(if zones.is_empty() { default.to_vec() } else { zones.concat() })
}

/// `fallthrough [ZONES...]`: the names that a plugin hands on when it has no answer for them.
pub fn parse_fallthrough(option: &Directive) -> Result<Zones, Diagnostic> {
    option.no_options()?;
    Ok(zones_or(&option.args, &[Name::root()])?.into())
}

/// A keyword that may be typed in any letter case.
pub fn lowered(token: &Token) -> Token {
    Token { text: token.text.to_ascii_lowercase(), at: token.at.clone() }
}

/// An unsigned number as Go reads one. In base 0, a prefix such as `0x` or `0` gives the base.
pub fn parse_unsigned(text: &str, base: u32) -> Option<u64> {
    let lower = text.to_ascii_lowercase();
    let (digits, radix) = match (base, lower.split_at_checked(2)) {
        (0, Some(("0x", digits))) => (digits, 16),
        (0, Some(("0o", digits))) => (digits, 8),
        (0, Some(("0b", digits))) => (digits, 2),
        (0, _) => (&*lower, if lower.starts_with('0') { 8 } else { 10 }),
        (2..=36, _) => (&*lower, base),
        _ => return None,
    };
    let may_group = base == 0 && !text.split('_').any(str::is_empty);
    let digits = if may_group { digits.replace('_', "") } else { digits.to_owned() };
    u64::from_str_radix(&digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

/// An error that the Corefile asked for. It has no text, so `errors` does not log it.
pub fn intended_failure(rcode: Rcode, why: ExtendedError<'static>) -> Step {
    Step::Fail(Box::new(Failure { rcode, text: "".into(), extended: Some(why) }))
}

pub const NO_TRANSFERS: ExtendedError<'_> =
    ErrorCode::NOT_SUPPORTED.saying("zone transfers are not supported");

pub fn host_name() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().to_vec()
}

/// Checks the uses of a directive that takes neither arguments nor options.
pub fn bare(directives: &[&Directive]) -> Result<(), Diagnostic> {
    directives.iter().try_for_each(|directive| {
        directive.exactly::<0>("")?;
        directive.no_options()
    })
}
