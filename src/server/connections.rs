//! A limit on clients' connections, be they for DNS or HTTP.
//!
//! A new connection is always let in. Over the limit, the address that has the most loses its
//! oldest, so a client that hoards connections crowds out only itself.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub struct Connections {
    limit: usize,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    /// By number, so oldest first. Dropping a sender evicts its connection.
    by_client: HashMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    len: usize,
    last_number: u64,
}

/// A connection's place, which it gives up when this is dropped.
pub struct Admitted {
    connections: Arc<Connections>,
    client: IpAddr,
    number: u64,
    evicted: oneshot::Receiver<()>,
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: Mutex::default() }
    }

    pub fn len(&self) -> usize {
        self.open.lock().len
    }

    pub fn admit(self: &Arc<Self>, client: IpAddr) -> Admitted {
        let mut open = self.open.lock();
        if open.len >= self.limit {
            open.evict_one();
        }
        let (sender, evicted) = oneshot::channel();
        open.len += 1;
        open.last_number += 1;
        let number = open.last_number;
        open.by_client.entry(client).or_default().insert(number, sender);
        Admitted { connections: self.clone(), client, number, evicted }
    }

    pub fn evict_one(&self) {
        self.open.lock().evict_one();
    }
}

impl Open {
    fn evict_one(&mut self) {
        let oldest = self.by_client.iter().filter_map(|(&client, own)| {
            Some((std::cmp::Reverse(own.len()), *own.first_key_value()?.0, client))
        });
        if let Some((_, number, client)) = oldest.min() {
            self.remove(client, number);
        }
    }

    fn remove(&mut self, client: IpAddr, number: u64) {
        let Some(own) = self.by_client.get_mut(&client) else { return };
        self.len -= usize::from(own.remove(&number).is_some());
        if own.is_empty() {
            self.by_client.remove(&client);
        }
    }
}

impl Admitted {
    /// Keeps the place while `conversation` lasts, and ends that if the place is taken away.
    pub async fn during(mut self, conversation: impl Future) {
        tokio::select! {
            _ = conversation => {}
            _ = &mut self.evicted => {}
        }
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.connections.open.lock().remove(self.client, self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hoarder_loses_its_oldest() {
        let connections = Arc::new(Connections::new(3));
        let mut admitted = [1, 2, 2, 3].map(|host| connections.admit([127, 0, 0, host].into()));
        let is_evicted = |one: &mut Admitted| {
            one.evicted.try_recv() == Err(oneshot::error::TryRecvError::Closed)
        };
        assert_eq!(admitted.each_mut().map(is_evicted), [false, true, false, false]);
        assert_eq!(connections.len(), 3);
        drop(admitted);
        assert_eq!(connections.len(), 0);
    }
}
