//! The DNS sockets of the running configuration. They outlive every reload that keeps their address.

pub mod sockets;

pub use sockets::PortSharing;

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use self::sockets::ListenerSockets;
use super::worker::{ListenerAssignment, WorkerPool};
use crate::chain::Listener;
use crate::corefile::Scheme;

type Key = (SocketAddr, Scheme);

#[derive(Default)]
pub struct Listeners(BTreeMap<Key, Bound>);

struct Bound {
    current: Arc<ArcSwap<Listener>>,
    /// One for each worker's sockets. Dropping it closes them.
    leases: Vec<watch::Sender<()>>,
}

/// The listeners of a new configuration, each with its number of sockets and the newly bound ones.
pub struct Prepared(Vec<(Arc<Listener>, usize, Vec<ListenerSockets>)>);

impl Listeners {
    /// Binds whatever is new, and changes nothing: dropping the result abandons the reload.
    pub fn prepare(
        &self,
        wanted: &[Arc<Listener>],
        workers: usize,
        sharing: PortSharing,
    ) -> anyhow::Result<Prepared> {
        // On a port that we hold already, our own sockets would look like another process's.
        let held: HashSet<_> = self.0.keys().map(|(address, _)| address.port()).collect();
        for listener in wanted.iter().filter(|listener| !held.contains(&listener.address.port())) {
            sockets::ensure_alone(listener.scheme, listener.address, sharing)?;
        }
        let prepared = wanted.iter().map(|listener| {
            let count = listener.sockets.unwrap_or(workers);
            let have = self.0.get(&key(listener)).map_or(0, |bound| bound.leases.len());
            let pairs = (have..count).map(|_| sockets::bind(listener.scheme, listener.address));
            Ok((listener.clone(), count, pairs.collect::<anyhow::Result<_>>()?))
        });
        prepared.collect::<anyhow::Result<_>>().map(Prepared)
    }

    pub fn commit(&mut self, prepared: Prepared, pool: &WorkerPool) {
        let mut old = std::mem::take(&mut self.0);
        for (listener, count, pairs) in prepared.0 {
            let key = key(&listener);
            let mut bound = old.remove(&key).unwrap_or_else(|| Bound {
                current: Arc::new(ArcSwap::new(listener.clone())),
                leases: Vec::new(),
            });
            bound.current.store(listener);
            bound.leases.truncate(count);
            for sockets in pairs {
                let (lease, closing) = watch::channel(());
                pool.assign(
                    bound.leases.len(),
                    ListenerAssignment { listener: bound.current.clone(), sockets, closing },
                );
                bound.leases.push(lease);
            }
            self.0.insert(key, bound);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes no more queries. Those already taken are still answered.
    pub fn close(&mut self) {
        self.0.clear();
    }
}

fn key(listener: &Listener) -> Key {
    (listener.address, listener.scheme)
}
