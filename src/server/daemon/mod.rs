//! The control thread: it starts the daemon, reloads it, hands over to a successor, and stops.

mod reload;
mod replace;
mod spawned;
mod start;
mod stop;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::sleep;

pub use self::replace::{REPLACE_VARIABLE, RESTART_TIMEOUT};
use self::stop::Exit;
use super::caches::Caches;
use super::control::{Call, Control, Request};
use super::kernel_cache::KernelCache;
use super::listen::Listeners;
use super::loader::{Loaded, Loader};
use super::node_cache::NodeCache;
use super::process::{self, PidFile};
use super::signals::Signals;
use super::status::{ClusterOverride, Status};
use super::worker::WorkerPool;
use super::{PortSharing, ServeOptions, VERSION, admin, query, status_report, systemd, top};
use crate::config::Config;
use crate::corefile::Scheme;
use crate::plugins::Readiness;
use crate::support::metrics::Registry;
use crate::support::state_dir::{LastGoodCopy, StateDir};
use crate::upstream::Routing;

const POLL: Duration = Duration::from_millis(10);
/// How often `-reloadwithsignal` looks for a changed template.
const TEMPLATE_POLL: Duration = Duration::from_secs(2);

struct Daemon {
    started: Instant,
    state: StateDir,
    sharing: PortSharing,
    loader: Arc<Loader>,
    loaded: Loaded,
    last_good_corefile: LastGoodCopy,
    /// The Corefile on disk as it was last tried, whether or not it loaded.
    tried: String,
    load_error: Option<String>,
    routing: Routing,
    caches: Caches,
    kernel_cache: KernelCache,
    pool: WorkerPool,
    listeners: Listeners,
    endpoints: admin::Endpoints,
    control: Control,
    /// Passes requests for a hand-over to the main loop, so that none begins during a reload.
    hand_overs: mpsc::UnboundedSender<Call>,
    /// Whether a hand-over is under way, so that another daemon may be serving our sockets.
    is_handing_over: bool,
    pid_file: PidFile,
    node_cache: Option<NodeCache>,
}

/// `passed` are the sockets that systemd has held since the service last ran.
pub async fn run(options: ServeOptions, passed: Vec<OwnedFd>) -> Result<()> {
    let signals = Signals::listen(PidFile(options.pid_file.clone()))?;
    let metrics = Registry::default();
    process::report_panics(&metrics);
    let _trimming = super::heap::keep_trimmed();
    let pool = WorkerPool::start(options.workers, process::raise_descriptor_limit(), &metrics)?;
    let _watchdog = systemd::feed_watchdog(&pool);

    let (hand_overs, mut calls) = mpsc::unbounded_channel();
    let (mut daemon, startup) = tokio::select! {
        bound = Daemon::bind(options, passed, metrics, pool, hand_overs) => bound?,
        _ = signals.stopped() => return Ok(()),
    };
    let running = async {
        daemon.start(startup).await?;
        daemon.serve(&signals, &mut calls).await
    };
    let exit = tokio::select! {
        ended = running => ended,
        stop = signals.stopped() => Ok(Exit::Signal(stop)),
    };
    // Successors that are waiting for their turn ask again, and find another daemon or none.
    drop(calls);
    daemon.stop(*exit.as_ref().unwrap_or(&Exit::Failed)).await;
    exit.map(drop)
}

/// What the main loop acts on.
enum Event {
    ReloadAsked,
    ReloadDue,
    RestartAsked,
    HandOver(Call),
}

impl Daemon {
    /// The main loop. It ends when a successor has taken over.
    async fn serve(
        &mut self,
        signals: &Signals,
        calls: &mut mpsc::UnboundedReceiver<Call>,
    ) -> Result<Exit> {
        loop {
            let period = self.loaded.config.settings().find_map(|settings| settings.reload);
            let template = self.loader.origin.template().filter(|it| it.always_reloads);
            let period = template.map(|_| TEMPLATE_POLL).or(period);
            let event = self.serve_control(async {
                tokio::select! {
                    () = signals.reload_asked() => Event::ReloadAsked,
                    () = sleep(period.unwrap_or_default()), if period.is_some() => Event::ReloadDue,
                    () = signals.restart_asked() => Event::RestartAsked,
                    Some(call) = calls.recv() => Event::HandOver(call),
                }
            });
            let is_replaced = match event.await {
                Event::ReloadAsked => self.reload(true).await.map(|()| false)?,
                Event::ReloadDue => self.reload(false).await.map(|()| false)?,
                Event::RestartAsked => self.restart(calls).await.is_ok(),
                Event::HandOver(call) => self.on_hand_over_call(call, calls).await,
            };
            if is_replaced {
                return Ok(Exit::Replaced);
            }
        }
    }

    /// Keeps routes current and answers the control socket, until `until` ends.
    async fn serve_control<T>(&mut self, until: impl Future<Output = T>) -> T {
        let mut until = pin!(until);
        loop {
            tokio::select! {
                outcome = &mut until => return outcome,
                () = self.routing.changed() => self.follow_routes().await,
                call = self.control.next() => self.answer(call).await,
            }
        }
    }

    async fn follow_routes(&mut self) {
        self.refresh_routes().await;
        if !self.listeners.is_empty() {
            self.pool.watch(self.routing.routes());
        }
    }

    async fn refresh_routes(&mut self) {
        self.kernel_cache.catch_up().await;
        self.caches.refresh_routes(&self.loaded.config, &mut self.routing).await;
        // The override's `host` lines stand ahead of the cache.
        self.kernel_cache.clear();
        self.endpoints.set_override_lost(self.routing.overrides().is_lost());
    }

    /// Has the node send us the queries for those of its local addresses that are being answered.
    async fn intercept(&mut self) {
        if let Some(node_cache) = &self.node_cache {
            let plain = self.loaded.config.listeners.iter().filter(|it| it.scheme == Scheme::Dns);
            self.pool.barrier().await;
            node_cache.intercept(plain.map(|listener| listener.address).collect()).await;
        }
    }

    async fn answer(&mut self, call: Call) {
        self.kernel_cache.catch_up().await;
        match call.request {
            Request::Status => _ = tokio::spawn(call.reply(&self.status())),
            Request::Query(ref question) => {
                let report = query::resolve(question, &self.loaded.config, self.pool.clone());
                tokio::spawn(async { call.reply(&report.await).await });
            }
            Request::Top => top::serve(call, &self.loaded.config, &self.pool, &self.loader.metrics),
            Request::Restart | Request::Replace => _ = self.hand_overs.send(call),
            Request::CacheSnapshot => self.caches.send(call),
            Request::CacheList(ref names) => self.caches.list(names.clone(), call),
            Request::CacheFlush(ref names) => {
                self.caches.flush(names.clone(), call, self.is_handing_over)
            }
            Request::ReadOverride => {
                self.routing.expire_override();
                self.follow_routes().await;
                tokio::spawn(call.reply(&self.status()));
            }
        }
    }

    /// Every listening socket, for DNS and for HTTP.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.listeners.descriptors().chain(self.endpoints.descriptors()).collect()
    }

    /// A large Corefile takes a while, during which `/health` must still answer.
    async fn in_background<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Loader) -> T + Send + 'static,
    ) -> Result<T> {
        let loader = self.loader.clone();
        Ok(self.serve_control(tokio::task::spawn_blocking(move || work(&loader))).await?)
    }

    fn status(&self) -> Status {
        let config = &self.loaded.config;
        let (now, mut warnings) = (Instant::now(), self.routing.warnings());
        warnings.extend(status_report::upstream_warnings(self.routing.routes(), now));
        warnings.extend(self.endpoints.warnings());
        warnings.extend(self.kernel_cache.warnings());
        warnings.extend(self.node_cache.iter().flat_map(NodeCache::warnings));
        warnings.extend(self.loader.origin.template().and_then(|it| it.problem()));
        let overrides = self.routing.overrides();
        let cluster_override = overrides
            .cluster_digest()
            .map(|digest| ClusterOverride { digest, own_digest: overrides.own.current.digest() });
        let files = config.settings().flat_map(|settings| &settings.file_failures);
        let unready = readiness(config).into_iter().filter_map(|plugin| plugin.problem());
        for problem in unready.chain(files.flat_map(|failures| failures.lock().clone())) {
            if !warnings.contains(&problem) {
                warnings.push(problem);
            }
        }
        let mut upstreams = status_report::upstream_rows(self.routing.routes(), now);
        if cluster_override.is_some() {
            let own_file = self.state.override_file().file_name().unwrap_or_default();
            status_report::advise_cluster_override(&mut upstreams, &own_file.to_string_lossy());
        }
        Status {
            version: VERSION.to_owned(),
            pid: std::process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            workers: self.pool.len(),
            corefile: self.loader.origin.name(),
            override_file: self.state.override_file().display().to_string(),
            listeners: config.listeners.iter().map(|listener| listener.label.clone()).collect(),
            upstreams,
            cache: status_report::cache_figures(config, &self.loader.metrics),
            kernel_cache: self.kernel_cache.figures(&self.loader.metrics),
            load_error: self.load_error.clone(),
            override_error: overrides.own.error.as_ref().map(ToString::to_string),
            override_lost: overrides.own.is_lost,
            override_digest: overrides.digest.clone(),
            cluster_override,
            can_hand_over: true,
            warnings,
        }
    }
}

fn readiness(config: &Config) -> Vec<Arc<dyn Readiness>> {
    config.settings().flat_map(|settings| settings.readiness.clone()).collect()
}

async fn until_ready(plugins: Vec<Arc<dyn Readiness>>) {
    let began = Instant::now();
    while plugins
        .iter()
        .any(|plugin| !plugin.is_ready() && began.elapsed() < plugin.startup_timeout())
    {
        sleep(POLL).await;
    }
}
