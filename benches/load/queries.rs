//! Streams of queries.

use std::iter;

use crate::common::dns::{Query, Type};
use crate::common::names::{Name, mix};

pub const POPULAR_NAMES: u64 = 10_000;

pub fn numbered(number: u64) -> Query {
    Query::a(&Name::numbered(number))
}

pub fn each_popular_name() -> impl Iterator<Item = Query> {
    (0..POPULAR_NAMES).map(numbered)
}

/// Endless draws from `0..count`, all equally likely.
pub fn draws(count: u64) -> impl Iterator<Item = u64> {
    (0..).map(move |draw| mix(draw) % count)
}

pub fn popular_names() -> impl Iterator<Item = Query> {
    draws(POPULAR_NAMES).map(numbered)
}

pub fn new_names() -> impl Iterator<Item = Query> {
    iter::repeat_with(|| Query::a(&Name::fresh()))
}

/// The names that pods look up again and again.
const POD_NAMES: u64 = 2_000;
/// One lookup in so many is for a name that nobody has asked before.
const NEW_NAME_EVERY: u64 = 50;
const SEARCH_LIST: [&str; 3] = ["shop.svc.cluster.local", "svc.cluster.local", "cluster.local"];
const NDOTS: usize = 5;

pub fn each_pod_lookup() -> impl Iterator<Item = Query> {
    (0..POD_NAMES).flat_map(look_up_by_rank)
}

/// Lookups whose popularity follows Zipf's law, with a tail of new names.
pub fn pod_lookups() -> impl Iterator<Item = Query> {
    (0..).flat_map(|draw| {
        if draw % NEW_NAME_EVERY == 0 {
            return look_up_outside(Name::fresh());
        }
        let uniform = mix(draw) as f64 / u64::MAX as f64;
        look_up_by_rank((POD_NAMES as f64).powf(uniform) as u64 - 1)
    })
}

/// Half the names are outside the cluster. The rest are Services, in the pod's namespace or not.
fn look_up_by_rank(rank: u64) -> Vec<Query> {
    match rank % 4 {
        1 => search(Name::new(&format!("svc-{rank}")), 1).collect(),
        3 => search(Name::new(&format!("svc-{rank}.billing")), 2).collect(),
        _ => look_up_outside(Name::numbered(rank)),
    }
}

fn look_up_outside(name: Name) -> Vec<Query> {
    let misses = if name.labels() > NDOTS { 0 } else { SEARCH_LIST.len() };
    search(name, misses).chain(both_families(name)).collect()
}

fn search(name: Name, tries: usize) -> impl Iterator<Item = Query> {
    SEARCH_LIST[..tries].iter().flat_map(move |domain| both_families(name.under(domain)))
}

fn both_families(name: Name) -> [Query; 2] {
    [Type::A, Type::Aaaa].map(|family| Query::new(&name, family).with_edns())
}
