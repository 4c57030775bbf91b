//! Making one reply from the records of two, without decoding them.

use crate::chain::Step;
use crate::dns::wire::{Malformed, Message, Rebuilder, Record, Section};

/// `own` with its names compressed, and with the records of `other` that `place` gives a section.
/// They follow its own records in that section.
pub fn join(
    own: &[u8],
    other: Option<&Message<'_>>,
    place: fn(&Record) -> Option<Section>,
) -> Result<Vec<u8>, Malformed> {
    let own = Message::parse(own)?;
    let mut joined = Rebuilder::new(&own);
    for section in Section::ALL {
        for record in own.records().filter(|record| record.section == section) {
            joined.copy(&own, &record)?;
        }
        let Some(other) = other else { continue };
        for mut record in other.records().filter(|record| place(record) == Some(section)) {
            record.section = section;
            joined.copy(other, &record)?;
        }
    }
    Ok(joined.finish())
}

/// For [`join`]: the answers, as answers.
pub fn answers(record: &Record) -> Option<Section> {
    (record.section == Section::Answer).then_some(Section::Answer)
}

/// Makes the result of [`join`] the reply.
pub fn send(joined: Result<Vec<u8>, Malformed>, reply: &mut Vec<u8>) -> Step {
    let Ok(bytes) = joined else { return Step::servfail("a reply to a lookup is malformed") };
    bytes.clone_into(reply);
    Step::Reply
}
