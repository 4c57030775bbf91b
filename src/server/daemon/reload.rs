//! Putting a Corefile in force.

use anyhow::Result;

use super::{Daemon, readiness, until_ready};
use crate::config::Config;
use crate::server::admin;
use crate::server::listen::{self, Inherited, Listeners, PortSharing};
use crate::server::loader::{Loaded, Loader, OnDisk};
use crate::server::systemd::{self, Phase};
use crate::server::worker::WorkerPool;
use crate::support::log;
use crate::support::metrics::{Counter, Family, Info};

pub(super) static FAILED_RELOADS: Family<Counter> =
    Family::counter("coredns_reload_failed_total", "Reloads that were refused.", &[]);
static RELOADED_VERSION: Info = Info {
    name: "coredns_reload_version_info",
    help: "The digest of the Corefile that was last reloaded.",
    labels: &["hash", "value"],
};

impl Daemon {
    /// Reloads the Corefile if it has changed, or if `is_asked`.
    pub(super) async fn reload(&mut self, is_asked: bool) -> Result<()> {
        let on_disk = self.in_background(Loader::read).await?;
        if !is_asked && on_disk.fingerprint == self.tried {
            return Ok(());
        }
        self.tried.clone_from(&on_disk.fingerprint);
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
        Ok(())
    }

    /// Everything that can fail comes before anything changes.
    async fn try_reload(&mut self, on_disk: OnDisk) -> Result<()> {
        let loaded = self.in_background(|loader| loader.reload(on_disk)).await??;
        self.serve_control(until_ready(readiness(&loaded.config))).await;
        let (sockets, endpoints) = prepare(
            &loaded.config,
            &self.listeners,
            &self.endpoints,
            &self.pool,
            self.sharing,
            &Inherited::default(),
        )?;

        self.loaded = loaded;
        self.activate().await;
        self.listeners.commit(sockets, &self.pool);
        self.endpoints.commit(endpoints);
        self.pool.watch(self.routing.routes());
        self.intercept().await;
        systemd::store(&self.descriptors());
        self.kernel_cache.configure(&self.loaded.config, &self.pool, &self.loader.metrics).await;
        let digest = self.loaded.digest.clone();
        RELOADED_VERSION.follow(&self.loader.metrics, move |row| row(&["sha512", &digest]));
        Ok(())
    }

    /// Readies the loaded configuration for its first query.
    pub(super) async fn activate(&mut self) {
        let Loaded { config, digest, .. } = &self.loaded;
        log::enable_debug(config.settings().any(|settings| settings.debug));
        config.warnings.iter().for_each(|warning| log::warning!("{warning}"));
        if config.settings().any(|settings| settings.reload.is_some()) {
            log::info!("plugin/reload: Running configuration SHA512 = {digest}");
        }
        config.announce(&self.loader.metrics);
        self.routing.configure(config.routing_input());
        self.refresh_routes().await;
        if let Some(text) = self.loaded.copy.take() {
            self.last_good_corefile.save(text.into_bytes()).await;
        }
    }
}

/// Binds the sockets that a configuration lacks.
pub(super) fn prepare(
    config: &Config,
    listeners: &Listeners,
    endpoints: &admin::Endpoints,
    pool: &WorkerPool,
    sharing: PortSharing,
    inherited: &Inherited,
) -> Result<(listen::Prepared, admin::Prepared)> {
    let sockets = listeners.prepare(&config.listeners, pool.len(), sharing, inherited)?;
    Ok((sockets, endpoints.prepare(&Vec::from_iter(config.settings()), inherited)?))
}
