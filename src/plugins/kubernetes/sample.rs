//! Choosing the records for a reply, with work in proportion to their number.

use smallvec::SmallVec;

pub type Items<T> = SmallVec<[T; 8]>;

/// A limited number of distinct items. They are sorted if none was left out.
pub struct Sample<T> {
    pub items: Items<T>,
    pub is_whole: bool,
}

impl<T: Ord> Sample<T> {
    /// Takes evenly spaced items from a random start, so that truncated replies spread clients over
    /// all endpoints, and `loadbalance` finds some in each large network that it may prefer.
    pub fn spread<L>(
        lists: &[L],
        len: impl Fn(&L) -> usize,
        item: impl Fn(&L, usize) -> T,
        most: usize,
    ) -> Self {
        let total: usize = lists.iter().map(&len).sum();
        let mut count = total.min(most + 1);
        loop {
            let mut items = Items::with_capacity(count);
            let mut positions = evenly_spaced(count, total).peekable();
            let mut start = 0;
            for list in lists {
                let end = start + len(list);
                while let Some(position) = positions.next_if(|&position| position < end) {
                    items.push(item(list, position - start));
                }
                start = end;
            }
            items.sort_unstable();
            items.dedup();
            if items.len() > most || count == total {
                return Self::cut(items, most);
            }
            // The lists repeat each other.
            count = total.min(2 * count);
        }
    }

    /// Takes the first items, for a source that has no index.
    pub fn first(source: impl Iterator<Item = T>, most: usize) -> Self {
        let (mut source, mut items) = (source.peekable(), Items::new());
        while items.len() <= most && source.peek().is_some() {
            items.extend(source.by_ref().take(most + 1));
            items.sort_unstable();
            items.dedup();
        }
        Self::cut(items, most)
    }

    fn cut(mut items: Items<T>, most: usize) -> Self {
        let is_whole = items.len() <= most;
        if !is_whole {
            // Fitting the reply to its client drops the last records, which must not always be the same.
            let first = rand::random_range(0..items.len());
            items.rotate_left(first);
            items.truncate(most);
        }
        Self { items, is_whole }
    }
}

/// `count` rising positions below `total`, of which each is equally likely to occur.
fn evenly_spaced(count: usize, total: usize) -> impl Iterator<Item = usize> {
    let (count, total) = (count as u64, total as u64);
    let offset = if count < total { rand::random_range(0..total) } else { 0 };
    (0..count).map(move |index| ((offset + index * total) / count) as usize)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeSet;

    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn long_lists_are_hardly_read() {
        let reads = Cell::new(0);
        let read = |index| {
            reads.set(reads.get() + 1);
            index
        };
        let spread = Sample::spread(&[1_000_000], |&len| len, |_, index| read(index), 20);
        let first = Sample::first((0..1_000_000).map(read), 20);
        assert_eq!((spread.items.len(), first.items.len(), reads.get()), (20, 20, 42));
    }

    proptest! {
        #[test]
        fn a_sample_is_whole_or_full(lists in vec(btree_set(0..60_u8, 0..50), 0..5), most in 0..70_usize) {
            let all: BTreeSet<u8> = lists.iter().flatten().copied().collect();
            let nth = |list: &BTreeSet<u8>, index| *list.iter().nth(index).unwrap();
            let spread = Sample::spread(&lists, BTreeSet::len, nth, most);
            for sample in [spread, Sample::first(lists.iter().flatten().copied(), most)] {
                let chosen: BTreeSet<u8> = sample.items.iter().copied().collect();
                prop_assert!(chosen.is_subset(&all));
                prop_assert_eq!([chosen.len(), sample.items.len()], [all.len().min(most); 2]);
                prop_assert_eq!(sample.is_whole, chosen == all);
            }
        }
    }
}
