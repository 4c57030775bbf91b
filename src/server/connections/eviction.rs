//! The order in which connections are closed when they hold too many bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::IpAddr;
use std::time::Instant;

pub struct Candidate {
    pub number: u64,
    pub bytes: usize,
    pub stalled_since: Instant,
}

/// Yields connections to close, each from the client that holds the most bytes at that point. A
/// client's large connections go before its small ones, longest stalled first, so a connection
/// whose replies are being read outlasts those whose replies are not.
pub fn victims(mut clients: Vec<(IpAddr, Vec<Candidate>)>) -> impl Iterator<Item = (IpAddr, u64)> {
    let mut by_bytes = BinaryHeap::new();
    for (index, (_, own)) in clients.iter_mut().enumerate() {
        let bytes: usize = own.iter().map(|candidate| candidate.bytes).sum();
        let small = bytes / own.len().max(1) / 2;
        // The next to close is at the end.
        own.sort_unstable_by_key(|it| (it.bytes > small, Reverse(it.stalled_since)));
        by_bytes.push((bytes, index));
    }
    std::iter::from_fn(move || {
        loop {
            let (bytes, index) = by_bytes.pop()?;
            let (client, own) = &mut clients[index];
            if let Some(victim) = own.pop() {
                by_bytes.push((bytes - victim.bytes, index));
                return Some((*client, victim.number));
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_heaviest_client_first_loses_what_is_large_and_stalled() {
        let start = Instant::now();
        // A higher number has made progress more recently.
        let candidate = |(number, bytes)| Candidate {
            number,
            bytes,
            stalled_since: start + Duration::from_secs(number),
        };
        let clients = [
            ([127, 0, 0, 1].into(), [(0, 100)].map(candidate).into()),
            ([127, 0, 0, 2].into(), [(1, 4), (2, 60), (3, 60), (4, 90)].map(candidate).into()),
        ];
        let order: Vec<_> = victims(clients.into()).map(|(_, number)| number).collect();
        assert_eq!(order, [2, 3, 0, 4, 1]);
    }
}
