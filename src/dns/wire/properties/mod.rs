//! Seeded property tests of the wire code, with hickory-proto as the oracle.

mod damage;
mod fitting;
mod generate;
mod names;
mod parsing;

use hickory_proto::op::Message as Decoded;
use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` explore further.
fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(53), ..config },
        RngSeed::Fixed(_) => config,
    }
}

#[track_caller]
fn encode(message: &Decoded) -> Vec<u8> {
    message.to_vec().unwrap()
}

#[track_caller]
fn decode(bytes: &[u8]) -> Decoded {
    Decoded::from_vec(bytes).unwrap()
}

/// Every record with its section and TTL, which hickory's own equality leaves out.
fn records(message: &Decoded) -> Vec<(super::Section, u32, hickory_proto::rr::Record)> {
    let sections = [&message.answers, &message.authorities, &message.additionals];
    let pairs = super::Section::ALL.into_iter().zip(sections);
    pairs.flat_map(|(section, all)| all.iter().map(move |r| (section, r.ttl, r.clone()))).collect()
}

/// The options of a message's OPT, as codes and bytes.
fn options(message: &Decoded) -> Vec<(u16, Vec<u8>)> {
    let options = message.edns.iter().flat_map(|edns| &edns.options().options);
    options.map(|(code, option)| ((*code).into(), option.try_into().unwrap())).collect()
}
