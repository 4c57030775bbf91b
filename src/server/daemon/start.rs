//! From the first load of the Corefile to serving, with fresh sockets or inherited ones.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::reload::{FAILED_RELOADS, prepare};
use super::{Daemon, POLL, readiness, until_ready};
use crate::config::Config;
use crate::corefile::Scheme;
use crate::server::caches::Caches;
use crate::server::control::{Call, Control};
use crate::server::handover::Predecessor;
use crate::server::listen::{self, Inherited, Listeners};
use crate::server::loader::{Loaded, Loader};
use crate::server::node_cache::NodeCache;
use crate::server::process::PidFile;
use crate::server::systemd::{self, Phase};
use crate::server::worker::WorkerPool;
use crate::server::{ServeOptions, admin, version_lines};
use crate::support::log;
use crate::support::metrics::Registry;
use crate::support::watch::Poller;
use crate::upstream::Routing;

/// How long start-up waits for upstreams that are given by host name or as a Service.
const FIRST_LOOKUP_LIMIT: Duration = Duration::from_secs(2);

/// What has been bound, and is not served yet.
pub(super) struct Startup {
    sockets: listen::Prepared,
    endpoints: admin::Prepared,
    predecessor: Option<Predecessor>,
    quiet: bool,
}

impl Daemon {
    /// Loads the Corefile and gets its sockets, or else does so with the last good one.
    pub(super) async fn bind(
        options: ServeOptions,
        mut passed: Vec<OwnedFd>,
        metrics: Registry,
        pool: WorkerPool,
        hand_overs: mpsc::UnboundedSender<Call>,
    ) -> Result<(Self, Startup)> {
        let caches = Caches::start(&options.state, options.cache_file)?;
        let ServeOptions {
            origin,
            state,
            keep_last_good,
            replace,
            sharing,
            pid_file,
            quiet,
            cluster,
            ..
        } = options;
        FAILED_RELOADS.with(&metrics, &[]).add(0);
        let poller = Poller::start();
        let mut routing = Routing::new(state.clone(), &metrics, &poller);
        cluster.iter().for_each(|cluster| routing.follow_cluster(cluster));
        let (listeners, mut endpoints) = (Listeners::default(), admin::Endpoints::new(&metrics));
        let overridden = routing.overridden_names();
        let loader = Loader::new(
            origin,
            state.clone(),
            metrics,
            poller,
            overridden,
            routing.api_context(),
            keep_last_good,
        );

        let first = loader.first();
        let mut node_cache = None;
        if let Some(template) = loader.origin.template().filter(|_| first.is_ok()) {
            let options = template.options.clone();
            wait_for_override(&mut routing, || options.is_shared() && !replace).await;
            if let Some(address) = options.metrics_address {
                endpoints.add_metrics(address, options.metrics.0.clone());
            }
            let started = node_cache.insert(NodeCache::start(options, &loader.metrics)?);
            endpoints.add_condition(Box::new(started.why_not_ready()));
        }
        let mut predecessor = None;
        if replace {
            let state = state.clone();
            if let Some((old, sockets)) =
                spawn_blocking(move || Predecessor::connect(&state)).await??
            {
                (predecessor, passed) = (Some(old), sockets);
            }
        }
        let inherited = Inherited::new(passed);
        let bind = |loaded: Loaded| {
            let prepared =
                prepare(&loaded.config, &listeners, &endpoints, &pool, sharing, &inherited)?;
            anyhow::Ok((loaded, prepared))
        };
        let mut load_error = None;
        let (loaded, prepared) = first.map_err(Into::into).and_then(bind).or_else(|error| {
            let Some(Ok(last_good)) = loader.fall_back().map(bind) else {
                predecessor.iter().for_each(|old| old.refuse(&error));
                return Err(error);
            };
            log::error!("{error:#}; starting from the last good Corefile instead");
            load_error = Some(format!("{error:#}"));
            Ok(last_good)
        })?;
        let daemon = Self {
            started: Instant::now(),
            tried: match load_error {
                Some(_) => loader.read().fingerprint,
                None => loaded.digest.clone(),
            },
            control: Control::new(state.clone()),
            state,
            sharing,
            last_good_corefile: loader.last_good_copy(),
            loader: Arc::new(loader),
            loaded,
            load_error,
            routing,
            caches,
            kernel_cache: Default::default(),
            pool,
            listeners,
            endpoints,
            hand_overs,
            is_handing_over: predecessor.is_some(),
            pid_file: PidFile(pid_file),
            node_cache,
        };
        Ok((daemon, Startup { sockets: prepared.0, endpoints: prepared.1, predecessor, quiet }))
    }

    pub(super) async fn start(&mut self, startup: Startup) -> Result<()> {
        let Startup { sockets, endpoints, predecessor, quiet } = startup;
        self.activate().await;
        match predecessor {
            None => {
                self.caches.restore();
                if self.control.is_served() {
                    let directory = self.state.path().display();
                    log::warning!("another unloop uses {directory}; `status` now shows this one");
                }
                self.control.open();
                self.endpoints.commit(endpoints);
                self.wait_for_dependencies().await;
                self.begin_serving(sockets).await?;
            }
            // Until we serve, it is the old daemon that answers `status` and `/ready`.
            Some(predecessor) => {
                let own = &self.routing.overrides().own;
                let is_worse = own.is_lost && !predecessor.is_override_lost;
                if let Some(error) = own.error.as_ref().filter(|_| is_worse) {
                    let error = anyhow!("the override is broken, and has no good copy: {error}");
                    predecessor.refuse(&error);
                    return Err(error);
                }
                self.wait_for_dependencies().await;
                self.serve_control(self.caches.take_over()).await;
                self.begin_serving(sockets).await?;
                self.endpoints.commit(endpoints);
                self.control.open();
                self.serve_control(spawn_blocking(|| predecessor.dismiss())).await??;
                self.is_handing_over = false;
            }
        }
        systemd::store(&self.descriptors());
        self.kernel_cache.configure(&self.loaded.config, &self.pool, &self.loader.metrics).await;
        if !quiet {
            print_banner(&self.loaded.config);
        }
        Phase::Ready.announce();
        Ok(())
    }

    /// Waits, briefly, for the cluster's objects and the addresses of upstreams.
    async fn wait_for_dependencies(&mut self) {
        self.serve_control(until_ready(readiness(&self.loaded.config))).await;
        while self.routing.is_starting() && self.started.elapsed() < FIRST_LOOKUP_LIMIT {
            self.serve_control(sleep(POLL)).await;
        }
        self.refresh_routes().await;
    }

    async fn begin_serving(&mut self, sockets: listen::Prepared) -> Result<()> {
        self.pid_file.write()?;
        self.listeners.commit(sockets, &self.pool);
        self.pool.watch(self.routing.routes());
        self.pool.barrier().await;
        self.intercept().await;
        Ok(())
    }
}

/// In a rollout, a new pod gets a share of the old one's queries as soon as it binds, and has none
/// of its last good copies. So it waits for the whole override, for as long as the old one serves.
async fn wait_for_override(routing: &mut Routing, is_another_serving: impl Fn() -> bool) {
    let mut last_cause = None;
    while is_another_serving() {
        routing.refresh().await;
        let Some(cause) = routing.overrides().why_incomplete() else { return };
        if last_cause.as_ref() != Some(&cause) {
            log::info!("node cache: leaving queries to the running unloop for now: {cause}");
        }
        last_cause = Some(cause);
        let _ = timeout(Duration::from_millis(100), routing.changed()).await;
    }
}

fn print_banner(config: &Config) {
    for listener in &config.listeners {
        let scheme = match listener.scheme {
            Scheme::Dns => "",
            Scheme::Tls => "tls://",
        };
        let (ip, port) = (listener.address.ip(), listener.address.port());
        let on = if listener.is_bound { format!(" on {ip}") } else { String::new() };
        listener.zones().for_each(|zone| log::plain(format_args!("{scheme}{zone}:{port}{on}")));
    }
    version_lines().iter().for_each(|line| log::plain(format_args!("{line}")));
}
