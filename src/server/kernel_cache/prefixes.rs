//! Sets of addresses, in a map where the longest prefix says whether an address is in.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;
use std::sync::Arc;

use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{MapData, MapError};
use ipnet::IpNet;

use super::layout::{PREFIX_KEY_BITS, PrefixKey, SetId, prefix_key};
use crate::chain::{ClientRule, ClientSet};

pub type Set = BTreeMap<IpNet, bool>;

pub struct Prefixes {
    map: LpmTrie<MapData, PrefixKey, u8>,
    held: HashMap<SetId, Set>,
}

fn key(id: SetId, prefix: &IpNet) -> Key<PrefixKey> {
    Key::new(PREFIX_KEY_BITS + u32::from(prefix.prefix_len()), prefix_key(id, prefix.network()))
}

impl Prefixes {
    pub fn new(map: LpmTrie<MapData, PrefixKey, u8>) -> Self {
        Self { map, held: HashMap::new() }
    }

    /// After an error the set is empty, which lets nobody in.
    pub fn set(&mut self, id: SetId, wanted: Set) -> Result<(), MapError> {
        let held = self.held.remove(&id).unwrap_or_default();
        self.remove(id, held.keys().filter(|prefix| !wanted.contains_key(prefix)));
        let mut changed = wanted.iter().filter(|(prefix, is_in)| held.get(prefix) != Some(is_in));
        let outcome = changed
            .try_for_each(|(prefix, is_in)| self.map.insert(&key(id, prefix), u8::from(*is_in), 0));
        match outcome {
            Ok(()) => _ = self.held.insert(id, wanted),
            Err(_) => self.remove(id, wanted.keys()),
        }
        outcome
    }

    pub fn retain(&mut self, keeps: impl Fn(SetId) -> bool) {
        let going: Vec<_> = self.held.extract_if(|id, _| !keeps(*id)).collect();
        going.iter().for_each(|(id, set)| self.remove(*id, set.keys()));
    }

    fn remove<'a>(&mut self, id: SetId, prefixes: impl Iterator<Item = &'a IpNet>) {
        // It fails only for a prefix that is not there.
        prefixes.for_each(|prefix| _ = self.map.remove(&key(id, prefix)));
    }
}

/// A [`ClientRule`] as it is at one moment.
#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    /// `None` for all.
    networks: Option<Arc<[IpNet]>>,
    allows: bool,
}

impl Rule {
    pub fn now(rule: &ClientRule) -> Self {
        let networks = match &rule.clients {
            ClientSet::All => None,
            ClientSet::Fixed(networks) => Some(networks.clone()),
            ClientSet::Changing(networks) => Some(networks.list()),
        };
        Self { networks, allows: rule.allows }
    }
}

/// The clients that rules let in, of which the first that matches counts. With no match they are in.
pub fn allowed_by(rules: &[Rule]) -> Set {
    let everyone = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
    let mut first_rule = HashMap::new();
    for (position, rule) in rules.iter().enumerate() {
        for prefix in rule.networks.as_deref().unwrap_or(&everyone) {
            first_rule.entry(prefix.trunc()).or_insert(position);
        }
    }
    // An address is in the longest listed prefix that has it, and in those around that one.
    let verdict = |prefix: IpNet| {
        let around = successors(Some(prefix), IpNet::supernet);
        let first = around.filter_map(|prefix| first_rule.get(&prefix)).min();
        (prefix, first.is_none_or(|&position| rules[position].allows))
    };
    first_rule.keys().copied().chain(everyone).map(verdict).collect()
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn any_rule() -> impl Strategy<Value = Rule> {
        let prefix = (any::<u8>(), 0..=8_u8)
            .prop_map(|(first, length)| IpNet::new([first, 0, 0, 0].into(), length).unwrap());
        (proptest::option::weighted(0.9, vec(prefix, 0..4)), any::<bool>())
            .prop_map(|(networks, allows)| Rule { networks: networks.map(Into::into), allows })
    }

    proptest! {
        #[test]
        fn the_longest_prefix_agrees_with_the_first_rule(rules in vec(any_rule(), 0..6)) {
            let set = allowed_by(&rules);
            for client in (0..=255).map(|first| IpAddr::from([first, 1, 2, 3])) {
                let has = |networks: &[IpNet]| networks.iter().any(|it| it.contains(&client));
                let first = rules.iter().find(|rule| rule.networks.as_deref().is_none_or(has));
                let around = set.iter().filter(|(prefix, _)| prefix.contains(&client));
                let (_, is_in) = around.max_by_key(|(prefix, _)| prefix.prefix_len()).unwrap();
                prop_assert_eq!(*is_in, first.is_none_or(|rule| rule.allows));
            }
        }
    }
}
