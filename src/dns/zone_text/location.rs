//! The data of a LOC record (RFC 1876).

use super::Word;

pub const USAGE: &str =
    "expected DEG [MIN [SEC]] N|S DEG [MIN [SEC]] E|W ALTITUDE [SIZE [HORIZONTAL [VERTICAL]]]";

/// The equator and the prime meridian.
const ZERO_ANGLE: f64 = (1_u32 << 31) as f64;
/// Altitudes count from this many metres below the surface.
const DEPTH: f64 = 100_000.0;
/// The size and the two precisions, in metres.
const DEFAULT_SIZES: [f64; 3] = [1.0, 10_000.0, 10.0];

pub fn parse(words: &[Word]) -> Option<Vec<u8>> {
    let (latitude, words) = angle(words, ["N", "S"], 90.0)?;
    let (longitude, words) = angle(words, ["E", "W"], 180.0)?;
    let (altitude, sizes) = words.split_first().filter(|(_, sizes)| sizes.len() <= 3)?;
    let mut wire = vec![0];
    for (position, default) in DEFAULT_SIZES.into_iter().enumerate() {
        wire.push(digit_and_exponent(sizes.get(position).map_or(Some(default), metres)?)?);
    }
    let altitude = ((metres(altitude)? + DEPTH) * 100.0).round();
    let altitude = (0.0..=f64::from(u32::MAX)).contains(&altitude).then_some(altitude as u32)?;
    wire.extend([latitude, longitude, altitude].map(u32::to_be_bytes).as_flattened());
    Some(wire)
}

/// Reads up to a letter for the hemisphere. Returns thousandths of a second, and the words left.
fn angle<'a>(words: &'a [Word], letters: [&str; 2], most: f64) -> Option<(u32, &'a [Word])> {
    let is = |word: &Word, letter| word.text.eq_ignore_ascii_case(letter);
    let count = words.iter().position(|word| is(word, letters[0]) || is(word, letters[1]))?;
    let mut seconds = 0.0;
    for (word, unit) in words[..count].iter().zip([3600.0, 60.0, 1.0]) {
        seconds += word.text.parse::<f64>().ok().filter(|number| *number >= 0.0)? * unit;
    }
    let sign = if is(&words[count], letters[0]) { 1.0 } else { -1.0 };
    let is_valid = (1..=3).contains(&count) && seconds <= most * 3600.0;
    is_valid.then(|| ((ZERO_ANGLE + sign * seconds * 1000.0).round() as u32, &words[count + 1..]))
}

fn metres(word: &Word) -> Option<f64> {
    word.text.trim_end_matches(['m', 'M']).parse().ok()
}

/// A length in centimetres, as one digit and a power of ten.
fn digit_and_exponent(metres: f64) -> Option<u8> {
    let centimetres = (0.0..=9e7).contains(&metres).then(|| (metres * 100.0).round() as u64)?;
    let exponent = centimetres.checked_ilog10().unwrap_or(0);
    Some(((centimetres / 10_u64.pow(exponent)) as u8) << 4 | exponent as u8)
}
