//! The DNS sockets of the running configuration. They outlive every reload that keeps their address.

mod inherited;
pub mod sockets;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

pub use self::inherited::Inherited;
use self::sockets::ListenerSockets;
pub use self::sockets::PortSharing;
use super::connections::{Connections, Limits};
use super::worker::{ListenerAssignment, Release, WorkerPool};
use crate::chain::Listener;
use crate::corefile::Scheme;
use crate::dns::wire::Protocol;

type Key = (SocketAddr, Scheme);

#[derive(Default)]
pub struct Listeners(BTreeMap<Key, Bound>);

struct Bound {
    current: Arc<ArcSwap<Listener>>,
    connections: Arc<Connections>,
    /// Each worker's sockets. Dropping the sender makes the worker release them.
    assigned: Vec<(ListenerSockets, watch::Sender<Release>)>,
    /// How many were inherited. They are all kept, as closing one would lose what waits in it.
    inherited: usize,
}

/// The listeners of a new configuration, bound but not yet served.
pub struct Prepared(Vec<PreparedListener>);

struct PreparedListener {
    listener: Arc<Listener>,
    /// How many of the present sockets stay.
    kept: usize,
    added: Vec<ListenerSockets>,
    inherited: usize,
}

impl Listeners {
    /// Binds whatever is new, and changes nothing: dropping the result abandons the reload.
    pub fn prepare(
        &self,
        wanted: &[Arc<Listener>],
        workers: usize,
        sharing: PortSharing,
        inherited: &Inherited,
    ) -> anyhow::Result<Prepared> {
        // On a port that we hold already, our own sockets would look like another process's.
        let held: Vec<_> =
            self.0.keys().flat_map(|&key| ports(key)).chain(inherited.ports()).collect();
        for listener in wanted.iter().filter(|it| !ports(key(it)).any(|port| held.contains(&port)))
        {
            sockets::ensure_alone(listener.scheme, listener.address, sharing)?;
        }
        let prepared = wanted.iter().map(|listener| {
            let bound = self.0.get(&key(listener));
            let mut added = inherited.of_listener(listener.scheme, listener.address);
            let inherited = bound.map_or(added.len(), |bound| bound.inherited);
            let count = listener.sockets.unwrap_or(workers).max(inherited);
            let kept = bound.map_or(0, |bound| bound.assigned.len()).min(count);
            while kept + added.len() < count {
                match sockets::bind(listener.scheme, listener.address) {
                    Ok(sockets) => added.push(sockets),
                    // Only the user who bound a port may add sockets to it.
                    Err(_) if inherited > 0 => break,
                    Err(error) => return Err(error),
                }
            }
            Ok(PreparedListener { listener: listener.clone(), kept, added, inherited })
        });
        prepared.collect::<anyhow::Result<_>>().map(Prepared)
    }

    pub fn commit(&mut self, prepared: Prepared, pool: &WorkerPool) {
        let mut old = std::mem::take(&mut self.0);
        for PreparedListener { listener, kept, added, inherited } in prepared.0 {
            let key = key(&listener);
            let mut bound = old.remove(&key).unwrap_or_else(|| Bound {
                current: Arc::new(ArcSwap::new(listener.clone())),
                connections: Arc::new(Connections::new(Limits::NONE)),
                assigned: Vec::new(),
                inherited,
            });
            bound.current.store(listener);
            for (_, release) in bound.assigned.drain(kept..) {
                release.send_replace(Release::Close);
            }
            for sockets in added {
                let (release, closing) = watch::channel(Release::Leave);
                let (listener, connections) = (bound.current.clone(), bound.connections.clone());
                let assignment =
                    ListenerAssignment { listener, connections, sockets: sockets.clone(), closing };
                pool.assign(bound.assigned.len(), assignment);
                bound.assigned.push((sockets, release));
            }
            self.0.insert(key, bound);
        }
        Self(old).release(Release::Close);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let all = self.0.values().flat_map(|bound| &bound.assigned);
        all.flat_map(|(it, _)| it.udp.iter().map(AsFd::as_fd).chain(it.tcp.iter().map(AsFd::as_fd)))
    }

    /// Takes no more queries. Those already taken are still answered.
    pub fn release(&mut self, how: Release) {
        for (_, release) in std::mem::take(&mut self.0).into_values().flat_map(|it| it.assigned) {
            release.send_replace(how);
        }
    }
}

fn key(listener: &Listener) -> Key {
    (listener.address, listener.scheme)
}

fn ports((address, scheme): Key) -> impl Iterator<Item = (Protocol, u16)> {
    scheme.protocols().iter().map(move |&protocol| (protocol, address.port()))
}
