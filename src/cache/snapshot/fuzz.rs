//! What the reader promises, whatever it is given.

use std::time::Duration;

use super::{Reader, Record, Stamp, Writer};
use crate::cache::entry::Tick;
use crate::cache::lifetime::Limits;
use crate::dns::Zones;
use crate::dns::wire::{Message, Protocol, Query, fit_to_client};
use crate::upstream::Provenance;

const STAMP: Stamp =
    Stamp { boot: Some(1), since_boot: Duration::ZERO, since_1970: Duration::ZERO };

/// Reads `input` as a file, and also as the contents of a frame, which gets it past the checksum.
pub fn cache_file(input: &[u8]) {
    serve_all(input);
    serve_all(&with_frame(input));
}

fn with_frame(contents: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, STAMP).unwrap();
    writer.frame.extend_from_slice(contents);
    writer.finish().unwrap();
    file
}

/// Returns how many entries were served, and whether the file was whole.
fn serve_all(file: &[u8]) -> (usize, bool) {
    let mut served = 0;
    let outcome = Reader::new(file).and_then(|(reader, stamp)| {
        STAMP.since(stamp);
        reader.for_each(|record| served += usize::from(serve(&record).is_some()))
    });
    (served, outcome.is_ok())
}

fn serve(record: &Record<'_>) -> Option<()> {
    let limits = Limits { capacity: 1, max_ttl: 3600, min_ttl: 0, disabled: Zones::default() };
    let limits = (&[limits.clone(), limits], Duration::from_secs(5));
    let bytes = record.query()?;
    let query = Query::parse(&bytes).ok()?;
    let entry = record.to_entry(&query, &Provenance::default(), limits, Tick::START)?;
    assert!(entry.answers(&query) && entry.ttl <= 3600);
    entry.age(Tick::START);
    entry.names().map(|(_, targets)| targets.count());
    for protocol in [Protocol::Udp, Protocol::Tcp] {
        let mut reply = Vec::new();
        entry.write(&query, protocol, 30, Tick::START, &mut reply);
        fit_to_client(&query, query.size_limit(protocol), &mut reply);
        assert!(Message::parse(&reply).is_ok() && query.same_question(&reply));
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::cache::entry::{Standing, Variant};
    use crate::dns::wire::{Name, Owner, Rcode, RecordType, Reply, Section, build_query};

    /// A small reply, one with a selector, and one that is too large for UDP.
    fn records() -> Vec<u8> {
        let query = build_query("a.test".parse::<Name>().unwrap().as_ref(), RecordType::A);
        let mut frame = Vec::new();
        for (count, selectors) in [(1, &[][..]), (2, &[0xff, 0xee, 0, 1, 7]), (300, &[])] {
            let mut bytes = Vec::new();
            let query = Query::parse(&query).unwrap();
            let mut reply = Reply::new(&mut bytes, &query, Rcode::NOERROR);
            for _ in 0..count {
                reply.address(Section::Answer, Owner::Question, 60, [192, 0, 2, 1].into());
            }
            let record = Record {
                block: 1,
                scope: 2,
                age: Duration::from_secs(3),
                ttl: 60,
                variant: Variant(3),
                standing: Standing::Normal,
                upstream: "192.0.2.53:53",
                selectors,
                reply: &bytes,
            };
            record.encode(&mut frame);
        }
        frame
    }

    #[test]
    fn what_was_written_is_served() {
        assert_eq!(serve_all(&with_frame(&records())), (3, true));
    }

    proptest! {
        #[test]
        fn any_changed_byte_or_cut_is_noticed(at: Index, flip in 1..=255_u8) {
            let mut file = with_frame(&records());
            let at = at.index(file.len());
            prop_assert!(!serve_all(&file[..at]).1);
            file[at] ^= flip;
            prop_assert!(!serve_all(&file).1);
        }

        #[test]
        fn damage_under_a_good_checksum_gives_no_malformed_reply(
            changes in prop::collection::vec((0..330_usize, any::<u8>()), 1..6),
        ) {
            let mut frame = records();
            changes.into_iter().for_each(|(at, byte)| frame[at] = byte);
            cache_file(&frame);
        }
    }
}
