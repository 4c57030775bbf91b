//! The control thread: start, reload, stop.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::control::Control;
use super::listen::{self, Listeners};
use super::loader::{Loaded, Loader, OnDisk};
use super::process::{self, Phase, PidFile};
use super::signals::{Signals, Stop};
use super::status::Status;
use super::worker::WorkerPool;
use super::{PortSharing, ServeOptions, VERSION, admin, status_report, version_lines};
use crate::config::Config;
use crate::corefile::Scheme;
use crate::plugins::Readiness;
use crate::support::log;
use crate::support::metrics::{Counter, Family, Info, Registry};
use crate::support::state_dir::{LastGoodCopy, StateDir};
use crate::support::watch::Poller;
use crate::upstream::Routing;

/// As in CoreDNS.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
/// How long start-up waits for upstreams that are given by host name or as a Service.
const FIRST_LOOKUP_LIMIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);

static FAILED_RELOADS: Family<Counter> =
    Family::counter("coredns_reload_failed_total", "Reloads that were refused.", &[]);
static RELOADED_VERSION: Info = Info {
    name: "coredns_reload_version_info",
    help: "The digest of the Corefile that was last reloaded.",
    labels: &["hash", "value"],
};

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
    pool: WorkerPool,
    listeners: Listeners,
    endpoints: admin::Endpoints,
    control: Control,
}

pub async fn run(options: ServeOptions) -> Result<()> {
    let ServeOptions { origin, state, workers, keep_last_good, sharing, pid_file, quiet } = options;
    let pid_file = Arc::new(PidFile::new(pid_file));
    let signals = Signals::listen(pid_file.clone())?;
    let (metrics, poller) = (Registry::default(), Poller::start());
    process::report_panics(&metrics);
    FAILED_RELOADS.with(&metrics, &[]).add(0);
    let _trimming = super::heap::keep_trimmed();
    let pool = WorkerPool::start(workers, process::raise_descriptor_limit(), &metrics)?;
    let _watchdog = process::feed_watchdog(&pool);

    let routing = Routing::new(state.clone(), &metrics, &poller);
    let loader = Arc::new(Loader::new(
        origin,
        state.clone(),
        metrics,
        poller,
        routing.overridden_names(),
        keep_last_good,
    ));
    let (mut daemon, sockets) = Daemon::bind(loader, state, sharing, routing, pool)?;
    let running = async {
        daemon.start(sockets).await;
        pid_file.write()?;
        if !quiet {
            print_banner(&daemon.loaded.config);
        }
        Phase::Ready.announce();
        daemon.follow_reloads(&signals).await
    };
    let stop = tokio::select! {
        failed = running => return failed,
        stop = signals.stopped() => stop,
    };
    daemon.stop(stop).await;
    pid_file.remove();
    Ok(())
}

impl Daemon {
    /// Loads the Corefile and binds its sockets, or else does so with the last good one.
    fn bind(
        loader: Arc<Loader>,
        state: StateDir,
        sharing: PortSharing,
        routing: Routing,
        pool: WorkerPool,
    ) -> Result<(Self, listen::Prepared)> {
        let (listeners, mut endpoints) =
            (Listeners::default(), admin::Endpoints::new(&loader.metrics));
        let bind = |loaded: Loaded| {
            let prepared = prepare(&loaded.config, &listeners, &endpoints, &pool, sharing)?;
            anyhow::Ok((loaded, prepared))
        };
        let mut load_error = None;
        let (loaded, (sockets, endpoints_wanted)) =
            loader.first().map_err(Into::into).and_then(bind).or_else(|error| {
                let Some(Ok(last_good)) = loader.fall_back().map(bind) else {
                    return Err(error);
                };
                log::error!("{error:#}; starting from the last good Corefile instead");
                load_error = Some(format!("{error:#}"));
                Ok(last_good)
            })?;
        endpoints.commit(endpoints_wanted);
        let mut control = Control::new();
        control.open(&state);
        let daemon = Self {
            started: Instant::now(),
            tried: if load_error.is_some() {
                loader.read().fingerprint
            } else {
                loaded.digest.clone()
            },
            state,
            sharing,
            last_good_corefile: loader.last_good_copy(),
            loader,
            loaded,
            load_error,
            routing,
            pool,
            listeners,
            endpoints,
            control,
        };
        Ok((daemon, sockets))
    }

    /// Waits, briefly, for what the configuration depends on, and then serves.
    async fn start(&mut self, sockets: listen::Prepared) {
        self.activate().await;
        self.serve_control(until_ready(readiness(&self.loaded.config))).await;
        while self.routing.is_starting() && self.started.elapsed() < FIRST_LOOKUP_LIMIT {
            self.serve_control(sleep(POLL)).await;
        }
        self.routing.refresh().await;
        self.listeners.commit(sockets, &self.pool);
        self.pool.watch(self.routing.routes());
        self.pool.barrier().await;
    }

    async fn follow_reloads(&mut self, signals: &Signals) -> Result<()> {
        loop {
            let period = self.loaded.config.settings().find_map(|settings| settings.reload);
            let is_asked = self.serve_control(async {
                tokio::select! {
                    () = signals.reload_asked() => true,
                    () = sleep(period.unwrap_or_default()), if period.is_some() => false,
                }
            });
            let is_asked = is_asked.await;
            let on_disk = self.in_background(Loader::read).await?;
            if is_asked || on_disk.fingerprint != self.tried {
                self.tried.clone_from(&on_disk.fingerprint);
                self.reload(on_disk).await;
            }
        }
    }

    async fn reload(&mut self, on_disk: OnDisk) {
        log::info!("Reloading");
        Phase::Reloading.announce();
        self.load_error = self.try_reload(on_disk).await.err().map(|error| format!("{error:#}"));
        match &self.load_error {
            None => log::info!("Reloading complete"),
            Some(error) => {
                FAILED_RELOADS.with(&self.loader.metrics, &[]).inc();
                log::error!(
                    "plugin/reload: Corefile changed but reload failed, so the old one stays in force: {error}"
                );
            }
        }
        Phase::Ready.announce();
    }

    /// Everything that can fail comes before anything changes.
    async fn try_reload(&mut self, on_disk: OnDisk) -> Result<()> {
        let loaded = self.in_background(|loader| loader.reload(on_disk)).await??;
        self.serve_control(until_ready(readiness(&loaded.config))).await;
        let (sockets, endpoints_wanted) =
            prepare(&loaded.config, &self.listeners, &self.endpoints, &self.pool, self.sharing)?;

        self.loaded = loaded;
        self.activate().await;
        self.listeners.commit(sockets, &self.pool);
        self.endpoints.commit(endpoints_wanted);
        self.pool.watch(self.routing.routes());
        let digest = self.loaded.digest.clone();
        RELOADED_VERSION.follow(&self.loader.metrics, move |row| row(&["sha512", &digest]));
        Ok(())
    }

    /// Readies the loaded configuration for its first query.
    async fn activate(&mut self) {
        let Loaded { config, digest, .. } = &self.loaded;
        log::enable_debug(config.settings().any(|settings| settings.debug));
        config.warnings.iter().for_each(|warning| log::warning!("{warning}"));
        if config.settings().any(|settings| settings.reload.is_some()) {
            log::info!("plugin/reload: Running configuration SHA512 = {digest}");
        }
        config.announce(&self.loader.metrics);
        self.routing.configure(config.routing_input());
        config.forget_answers(&self.routing.refresh().await);
        if let Some(text) = self.loaded.copy.take() {
            self.last_good_corefile.save(text.into_bytes()).await;
        }
    }

    async fn stop(mut self, stop: Stop) {
        Phase::Stopping.announce();
        self.endpoints.begin_shutdown();
        let lameduck: Duration =
            self.loaded.config.settings().map(|settings| settings.lameduck).sum();
        if !lameduck.is_zero() {
            log::info!("plugin/health: Going into lameduck mode for {lameduck:?}");
            self.serve_control(sleep(lameduck)).await;
        }
        self.listeners.close();
        let limit = if stop == Stop::Drain { DRAIN_LIMIT } else { Duration::ZERO };
        let _ = tokio::time::timeout(limit, self.pool.until_idle(POLL)).await;
        // Plugins flush their logs on drop, so wait until the workers have dropped them.
        let _ = tokio::time::timeout(DRAIN_LIMIT, self.pool.barrier()).await;
    }

    /// Keeps routes current and answers `status`, until `until` ends.
    async fn serve_control<T>(&mut self, until: impl Future<Output = T>) -> T {
        let mut until = pin!(until);
        loop {
            tokio::select! {
                outcome = &mut until => return outcome,
                () = self.routing.changed() => {
                    self.loaded.config.forget_answers(&self.routing.refresh().await);
                    if !self.listeners.is_empty() {
                        self.pool.watch(self.routing.routes());
                    }
                }
                Some(query_source) = self.control.requests.recv() => drop(query_source.send(self.status())),
            }
        }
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
        for problem in readiness(config).iter().filter_map(|plugin| plugin.problem()) {
            if !warnings.contains(&problem) {
                warnings.push(problem);
            }
        }
        Status {
            version: VERSION.to_owned(),
            pid: std::process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            workers: self.pool.len(),
            corefile: self.loader.origin.name(),
            override_file: self.state.override_file().display().to_string(),
            listeners: config.listeners.iter().map(|listener| listener.label.clone()).collect(),
            upstreams: status_report::upstream_rows(self.routing.routes(), now),
            cache: status_report::cache_figures(config, &self.loader.metrics),
            load_error: self.load_error.clone(),
            override_error: self.routing.override_error().map(ToString::to_string),
            warnings,
        }
    }
}

fn prepare(
    config: &Config,
    listeners: &Listeners,
    endpoints: &admin::Endpoints,
    pool: &WorkerPool,
    sharing: PortSharing,
) -> Result<(listen::Prepared, admin::Prepared)> {
    let sockets = listeners.prepare(&config.listeners, pool.len(), sharing)?;
    Ok((sockets, endpoints.prepare(&Vec::from_iter(config.settings()))?))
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
