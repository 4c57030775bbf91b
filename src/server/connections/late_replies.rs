//! Replies from the forwarder that wait to be written to a client's connection.
//!
//! Coalesced clients all get their replies at the same moment, before any can read. Those replies
//! differ only at the start and the end, so they share the bytes in between.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::account::TotalBytes;
use crate::dns::wire::header;

/// Covers the ID, the flags and the longest question, all of which may differ between clients.
const HEAD_LEN: usize = header::LEN + 255 + 4;
const MIN_SHARED_LEN: usize = 1024;
const COMPARED_AT_ONCE: usize = 128;
/// The estimated cost of a queue entry and its allocation.
const OVERHEAD: usize = 2 * size_of::<LateReply>();
/// An emptied queue keeps room for this many.
const IDLE_CAPACITY: usize = 4;

thread_local! {
    /// The last large reply. A worker answers one question's waiters in a row, so one is enough.
    static LAST_LARGE: RefCell<Weak<CountedBytes>> = const { RefCell::new(Weak::new()) };
}

/// Bytes that are part of the total until they are dropped.
struct CountedBytes {
    bytes: Box<[u8]>,
    total: TotalBytes,
}

impl CountedBytes {
    fn new(bytes: Vec<u8>, total: &TotalBytes) -> Self {
        let counted = Self { bytes: bytes.into(), total: total.clone() };
        total.add(counted.cost());
        counted
    }

    fn cost(&self) -> usize {
        self.bytes.len() + OVERHEAD
    }
}

impl Drop for CountedBytes {
    fn drop(&mut self) {
        self.total.subtract(self.cost());
    }
}

pub struct LateReply {
    /// The whole reply, or what comes before and after the shared part.
    own: CountedBytes,
    /// A reply that has the same bytes from [`HEAD_LEN`] up to this offset.
    shared: Option<(Arc<CountedBytes>, usize)>,
}

impl LateReply {
    pub(super) fn new(reply: Vec<u8>, total: &TotalBytes) -> Self {
        if reply.len() < MIN_SHARED_LEN {
            return Self { own: CountedBytes::new(reply, total), shared: None };
        }
        let last = LAST_LARGE.with_borrow(Weak::upgrade);
        let similar = last.map(|last| (end_of_common_part(&last.bytes, &reply), last));
        if let Some((end, last)) = similar.filter(|(end, _)| *end > reply.len() / 2) {
            let own = CountedBytes::new([&reply[..HEAD_LEN], &reply[end..]].concat(), total);
            return Self { own, shared: Some((last, end)) };
        }
        let (own, end) = (CountedBytes::new(reply[..HEAD_LEN].to_vec(), total), reply.len());
        let whole = Arc::new(CountedBytes::new(reply, total));
        LAST_LARGE.set(Arc::downgrade(&whole));
        Self { own, shared: Some((whole, end)) }
    }

    pub fn parts(&self) -> [&[u8]; 3] {
        let own = &*self.own.bytes;
        match &self.shared {
            Some((shared, end)) => {
                [&own[..HEAD_LEN], &shared.bytes[HEAD_LEN..*end], &own[HEAD_LEN..]]
            }
            None => [own, &[], &[]],
        }
    }
}

fn end_of_common_part(a: &[u8], b: &[u8]) -> usize {
    let [a, b] = [a, b].map(|reply| reply[HEAD_LEN..].chunks_exact(COMPARED_AT_ONCE));
    HEAD_LEN + COMPARED_AT_ONCE * a.zip(b).take_while(|(a, b)| a == b).count()
}

/// Tells a connection which of its streams a reply is for.
pub type Tag = u64;

/// `None` stands for a query that gets no reply.
#[derive(Default)]
pub struct LateReplies(VecDeque<(Tag, Option<LateReply>)>);

impl LateReplies {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, tag: Tag, reply: Option<LateReply>) {
        self.0.push_back((tag, reply));
    }

    pub fn pop(&mut self) -> Option<(Tag, Option<LateReply>)> {
        if self.0.len() <= 1 {
            self.0.shrink_to(IDLE_CAPACITY);
        }
        self.0.pop_front()
    }

    /// The memory that the queue holds. Bytes shared by consecutive replies count once.
    pub fn bytes(&self) -> usize {
        let (mut bytes, mut previous) = (0, None);
        for reply in self.0.iter().flat_map(|(_, reply)| reply) {
            bytes += reply.own.cost();
            if let Some((shared, _)) = &reply.shared
                && previous.replace(Arc::as_ptr(shared)) != Some(Arc::as_ptr(shared))
            {
                bytes += shared.cost();
            }
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn sharing_changes_no_reply(shapes in vec((0..4000_usize, 0..4000_usize), 1..8)) {
            let reply = |&(len, odd): &(usize, usize)| -> Vec<u8> {
                (0..len).map(|at| at as u8 ^ u8::from(at == odd)).collect()
            };
            let total = TotalBytes::default();
            let held: Vec<_> = shapes.iter().map(|it| LateReply::new(reply(it), &total)).collect();
            for (late, shape) in held.into_iter().zip(&shapes) {
                prop_assert_eq!(late.parts().concat(), reply(shape));
            }
            prop_assert_eq!(total.get(), 0);
        }
    }
}
