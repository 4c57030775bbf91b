//! `/health`, `/ready` and `/metrics`.

mod listener;
mod pages;
mod readiness;
mod self_check;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use arc_swap::ArcSwap;

use self::pages::{Pages, ServedPaths};
use self::readiness::{Check, Condition};
use super::listen::Inherited;
use crate::plugins::BlockSettings;
use crate::support::metrics::Registry;
use crate::support::task::Task;

/// The HTTP listeners of the running configuration. They live on the control thread's runtime.
#[derive(Default)]
pub struct Endpoints {
    listeners: BTreeMap<SocketAddr, Listener>,
    pages: Arc<Pages>,
    /// An address that serves other metrics than the Corefile's.
    other_metrics: Option<(SocketAddr, Registry)>,
    _self_check: Task,
}

struct Listener {
    paths: Arc<ArcSwap<ServedPaths>>,
    /// Empty while another program has the port.
    socket: Arc<OnceLock<Arc<TcpListener>>>,
    _serving: Task,
}

/// The listeners that a new configuration needs, bound but not yet serving.
pub struct Prepared {
    paths_by_address: BTreeMap<SocketAddr, ServedPaths>,
    sockets: BTreeMap<SocketAddr, Option<Arc<TcpListener>>>,
    checks: Vec<Check>,
}

impl Endpoints {
    pub fn new(metrics: &Registry) -> Self {
        let pages = Arc::new(Pages { registry: metrics.clone(), ..Pages::default() });
        Self { pages, ..Self::default() }
    }

    /// Serves these metrics too, from the next configuration on, unless that uses the address.
    pub fn add_metrics(&mut self, address: SocketAddr, metrics: Registry) {
        self.other_metrics = Some((address, metrics));
    }

    /// Makes `/ready` fail whenever this gives a reason.
    pub fn add_condition(&self, why_not_ready: Condition) {
        self.pages.ready.add_condition(why_not_ready);
    }

    /// Binds whatever is new, and changes nothing: dropping the result abandons the reload.
    pub fn prepare(&self, blocks: &[&BlockSettings], inherited: &Inherited) -> Result<Prepared> {
        let mut paths_by_address = paths_by_address(blocks)?;
        if let Some((address, metrics)) = self.other_metrics.clone() {
            let paths =
                ServedPaths { metrics: true, registry: Some(metrics), ..Default::default() };
            paths_by_address.entry(address).or_insert(paths);
        }
        let new =
            paths_by_address.iter().filter(|(address, _)| !self.listeners.contains_key(address));
        let sockets = new
            .map(|(&address, paths)| match inherited.tcp_at(address).next() {
                Some(socket) => Ok((address, Some(socket))),
                None => Ok((address, listener::bind(address, paths)?.map(Arc::new))),
            })
            .collect::<Result<_>>()?;
        let checks = blocks.iter().flat_map(|block| Check::all_of(block)).collect();
        Ok(Prepared { paths_by_address, sockets, checks })
    }

    /// Switches over. Addresses that stay keep their sockets and their readiness.
    pub fn commit(&mut self, prepared: Prepared) {
        let Prepared { paths_by_address, mut sockets, checks } = prepared;
        self.pages.ready.watch(checks);

        // The self-check only feeds metrics, so it runs only if they are served.
        let has_metrics = paths_by_address.values().any(|paths| paths.metrics);
        let checked = paths_by_address.iter().find(|(_, paths)| paths.health && has_metrics);
        self._self_check = checked
            .map(|(&address, _)| Task::spawn(self_check::run(address, self.pages.registry.clone())))
            .unwrap_or_default();

        self.listeners.retain(|address, _| paths_by_address.contains_key(address));
        for (address, paths) in paths_by_address {
            if let Some(kept) = self.listeners.get(&address) {
                kept.paths.store(Arc::new(paths));
            } else if let Some(socket) = sockets.remove(&address) {
                let paths = Arc::new(ArcSwap::from_pointee(paths));
                let socket = Arc::new(socket.map_or_else(OnceLock::new, OnceLock::from));
                let serving =
                    listener::serve(address, socket.clone(), paths.clone(), self.pages.clone());
                let _serving = Task::spawn(serving);
                self.listeners.insert(address, Listener { paths, socket, _serving });
            }
        }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listeners.values().filter_map(|listener| Some(listener.socket.get()?.as_fd()))
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let waiting = self.listeners.iter().filter(|(_, listener)| listener.socket.get().is_none());
        waiting.map(|(&address, _)| listener::port_is_taken(address))
    }

    /// Accepts no more connections.
    pub fn close(&mut self) {
        (self.listeners, self._self_check) = Default::default();
    }

    /// Makes `/ready` fail for as long as the override is broken and has no good copy.
    pub fn set_override_lost(&self, is_lost: bool) {
        self.pages.ready.set_override_lost(is_lost);
    }

    /// Makes `/ready` fail from now on.
    pub fn begin_shutdown(&mut self) {
        self.pages.ready.begin_shutdown();
    }
}

/// What each address serves. Directives and blocks may share one.
fn paths_by_address(blocks: &[&BlockSettings]) -> Result<BTreeMap<SocketAddr, ServedPaths>> {
    let mut paths_by_address = BTreeMap::<_, ServedPaths>::new();
    for block in blocks {
        if let Some(address) = block.health {
            paths_by_address.entry(address).or_default().health = true;
        }
        if let Some((address, _)) = block.ready {
            paths_by_address.entry(address).or_default().ready = true;
        }
        if let Some(address) = block.metrics {
            let paths = paths_by_address.entry(address).or_default();
            paths.metrics = true;
            paths.clients.extend(&block.metrics_clients);
            paths.tls = paths.tls.take().or_else(|| block.metrics_tls.clone());
        }
    }
    for (address, paths) in &paths_by_address {
        ensure!(
            paths.clients.is_empty() || !(paths.health || paths.ready),
            "plugin/prometheus: `allow` would keep probes from {address} too: \
             give `prometheus` a port of its own"
        );
        ensure!(
            paths.tls.is_none() || !(paths.health || paths.ready),
            "plugin/prometheus: {address} cannot serve metrics over TLS and probes without it: \
             give `prometheus` a port of its own"
        );
    }
    Ok(paths_by_address)
}
