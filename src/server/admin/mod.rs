//! `/health`, `/ready` and `/metrics`.

mod listener;
mod pages;
mod readiness;
mod self_check;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arc_swap::ArcSwap;
use tokio::net::TcpListener;

use self::pages::{Pages, Site};
use self::readiness::Check;
use crate::plugins::BlockSettings;
use crate::support::task::Task;

/// The HTTP listeners of the running configuration. They live on the control thread's runtime.
#[derive(Default)]
pub struct Endpoints {
    listeners: BTreeMap<SocketAddr, Listener>,
    pages: Arc<Pages>,
    _self_check: Task,
}

struct Listener {
    site: Arc<ArcSwap<Site>>,
    _serving: Task,
}

/// The listeners that a new configuration needs, bound but not yet serving.
pub struct Prepared {
    sites: BTreeMap<SocketAddr, Site>,
    sockets: BTreeMap<SocketAddr, TcpListener>,
    checks: Vec<Check>,
}

impl Endpoints {
    /// Binds whatever is new, and changes nothing: dropping the result abandons the reload.
    pub fn prepare(&self, blocks: &[&BlockSettings]) -> Result<Prepared> {
        let sites = sites(blocks)?;
        let new = sites.iter().filter(|(address, _)| !self.listeners.contains_key(address));
        let sockets = new
            .map(|(&address, site)| Ok((address, listener::bind(address, site.directive())?)))
            .collect::<Result<_>>()?;
        let checks = blocks.iter().flat_map(|block| Check::all_of(block)).collect();
        Ok(Prepared { sites, sockets, checks })
    }

    /// Switches over. Addresses that stay keep their sockets and their readiness.
    pub fn commit(&mut self, prepared: Prepared) {
        let Prepared { sites, mut sockets, checks } = prepared;
        self.pages.ready.watch(checks);

        // Its only product is metrics.
        let has_metrics = sites.values().any(|site| site.metrics);
        let checked = sites.iter().find(|(_, site)| site.health && has_metrics);
        self._self_check =
            checked.map(|(&address, _)| Task::spawn(self_check::run(address))).unwrap_or_default();

        self.listeners.retain(|address, _| sites.contains_key(address));
        for (address, site) in sites {
            if let Some(kept) = self.listeners.get(&address) {
                kept.site.store(Arc::new(site));
            } else if let Some(socket) = sockets.remove(&address) {
                let site = Arc::new(ArcSwap::from_pointee(site));
                let _serving =
                    Task::spawn(listener::serve(socket, site.clone(), self.pages.clone()));
                self.listeners.insert(address, Listener { site, _serving });
            }
        }
    }

    /// Makes `/ready` fail from now on.
    pub fn begin_shutdown(&mut self) {
        self.pages.ready.begin_shutdown();
    }
}

/// What each address serves. Directives and blocks may share one.
fn sites(blocks: &[&BlockSettings]) -> Result<BTreeMap<SocketAddr, Site>> {
    let mut sites = BTreeMap::<_, Site>::new();
    for block in blocks {
        if let Some(address) = block.health {
            sites.entry(address).or_default().health = true;
        }
        if let Some((address, _)) = block.ready {
            sites.entry(address).or_default().ready = true;
        }
        if let Some(address) = block.metrics {
            let site = sites.entry(address).or_default();
            site.metrics = true;
            site.tls = site.tls.take().or_else(|| block.metrics_tls.clone());
        }
    }
    for (address, site) in &sites {
        ensure!(
            site.tls.is_none() || !(site.health || site.ready),
            "plugin/prometheus: {address} cannot serve metrics over TLS and probes without it: \
             give `prometheus` a port of its own"
        );
    }
    Ok(sites)
}
