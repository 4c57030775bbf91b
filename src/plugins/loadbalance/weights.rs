//! The `weighted` policy and its file: a name on a line, then a line for each address and weight.

use std::net::IpAddr;
use std::num::NonZeroU8;
use std::path::Path;

use ahash::AHashMap;
use rand::seq::IndexedRandom;

use super::layout::AddressSet;
use crate::dns::wire::Name;
use crate::plugins::common::{Files, LoadError};
use crate::support::text::{self, OddCharacter};

const MAX_MEBIBYTES: u64 = 16;
const DEFAULT_WEIGHT: NonZeroU8 = NonZeroU8::MIN;

pub type Weights = AHashMap<Name, AHashMap<IpAddr, NonZeroU8>>;

pub fn load(path: &Path, files: &mut Files) -> Result<Weights, LoadError> {
    let bytes = files.read(path, MAX_MEBIBYTES)?;
    let (mut weights, mut name) = (Weights::new(), None);
    for (line, number) in text::lines(&text::decode(&bytes)) {
        read_line(line, &mut name, &mut weights).map_err(|error| {
            LoadError::at(path, number as usize, OddCharacter::explain(line.trim(), error))
        })?;
    }
    Ok(weights)
}

fn read_line(line: &str, name: &mut Option<Name>, weights: &mut Weights) -> Result<(), String> {
    let words: Vec<_> = text::words(line).take_while(|word| !word.starts_with('#')).collect();
    match words[..] {
        [] => {}
        [word] if word.parse::<IpAddr>().is_ok() => return Err(format!("{word} has no weight")),
        [word] => *name = Some(word.parse().map_err(|error| format!("`{word}`: {error}"))?),
        [address, weight] => {
            let name = name.clone().ok_or("a name must come before the first address")?;
            let address = address.parse().map_err(|_| format!("`{address}` is not an address"))?;
            let weight =
                weight.parse().map_err(|_| format!("`{weight}` is not a weight from 1 to 255"))?;
            weights.entry(name).or_default().entry(address).or_insert(weight);
        }
        _ => return Err("expected a name, or an address and its weight".into()),
    }
    Ok(())
}

/// Moves one address to the front, each with a chance in proportion to its weight.
pub fn draw_first(weights: Option<&Weights>, set: &AddressSet<'_>, reply: &mut [u8]) {
    let listed = set.owner(reply).and_then(|owner| weights?.get(&owner));
    let weight = |&index: &usize| {
        let weight = set.address(reply, index).and_then(|address| listed?.get(&address).copied());
        u32::from(weight.unwrap_or(DEFAULT_WEIGHT).get())
    };
    let indices: Vec<_> = (0..set.len()).collect();
    if let Ok(&drawn) = indices.choose_weighted(&mut rand::rng(), weight) {
        set.swap(reply, 0, drawn);
    }
}
