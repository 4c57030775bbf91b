//! The override in force: the node's own file, laid over the cluster's if that is followed.

use std::sync::Arc;

use crate::support::log;
use crate::support::metrics::Registry;
use crate::support::state_dir::{LastGoodCopy, StateDir};
use crate::support::watch::Poller;
use crate::upstream::metrics;
use crate::upstream::sources::override_file::{ActiveOverride, ClusterOverride, Override};

pub struct Overrides {
    pub own: ActiveOverride,
    pub cluster: Option<ClusterOverride>,
    pub in_force: Arc<Override>,
    /// That of `in_force`.
    pub digest: String,
    state: StateDir,
    last_good_own: LastGoodCopy,
}

impl Overrides {
    pub fn new(state: StateDir) -> Self {
        let copy = state.last_good_override();
        Self {
            own: ActiveOverride::default(),
            cluster: None,
            in_force: Arc::default(),
            digest: String::new(),
            last_good_own: LastGoodCopy::new(state.clone(), copy, "override file"),
            state,
        }
    }

    /// Whether either is broken and has no good copy.
    pub fn is_lost(&self) -> bool {
        self.own.is_lost || self.cluster.as_ref().is_some_and(ClusterOverride::is_lost)
    }

    /// Why one of the two is not in force, not even as a last good copy.
    pub fn why_incomplete(&self) -> Option<String> {
        let own = self.own.error.as_ref().filter(|_| self.own.is_lost).map(ToString::to_string);
        own.or_else(|| {
            let cluster = self.cluster.as_ref().filter(|it| it.current.is_none())?;
            cluster.problems().next().or(Some("the API server has not answered yet".to_owned()))
        })
    }

    /// The digest of the cluster's override, or `unknown`, if it is followed.
    pub fn cluster_digest(&self) -> Option<String> {
        let current = &self.cluster.as_ref()?.current;
        Some(current.as_ref().map_or_else(|| "unknown".to_owned(), Override::digest))
    }

    /// Takes in what is new. If the override in force has changed, it returns the one before.
    pub(super) async fn refresh(
        &mut self,
        reads_file: bool,
        poller: &Poller,
        registry: &Registry,
    ) -> Option<Arc<Override>> {
        if reads_file {
            self.read_file(poller).await;
        }
        let is_cluster_new = match &mut self.cluster {
            Some(cluster) => cluster.refresh().await,
            None => false,
        };
        if !reads_file && !is_cluster_new {
            return None;
        }
        let merged = match self.cluster.as_ref().and_then(|it| it.current.as_ref()) {
            Some(base) => Arc::new(self.own.current.over(base)),
            None => self.own.current.clone(),
        };
        let before = std::mem::replace(&mut self.in_force, merged);
        self.digest = self.in_force.digest();
        self.export(registry);
        (before != self.in_force).then_some(before)
    }

    fn export(&self, registry: &Registry) {
        let is_broken =
            self.own.error.is_some() || self.cluster.as_ref().is_some_and(|it| it.error.is_some());
        metrics::OVERRIDE_BROKEN.with(registry, &[]).set(is_broken.into());
        let digest = self.digest.clone();
        metrics::OVERRIDE_INFO.follow(registry, move |row| row(&[&digest]));
        if let Some(digest) = self.cluster_digest() {
            metrics::CLUSTER_OVERRIDE_INFO.follow(registry, move |row| row(&[&digest]));
        }
    }

    async fn read_file(&mut self, poller: &Poller) {
        let seen = |own: &ActiveOverride| {
            (own.current.clone(), own.error.as_ref().map(ToString::to_string))
        };
        let before = seen(&self.own);
        if let Some(good) = self.own.refresh(&self.state, poller) {
            self.last_good_own.save(good).await;
        }
        if seen(&self.own) == before {
            return;
        }
        let (file, current) = (self.state.override_file().display(), &self.own.current);
        match &self.own.error {
            Some(error) if self.own.is_lost => {
                log::error!("override: {error}; there is no good copy, so no override is in force")
            }
            Some(error) => log::error!(
                "override: {error}; the last good override stays in force, {}",
                current.describe()
            ),
            None if **current == Default::default() => {
                log::info!("override: {file} overrides nothing");
            }
            None => log::info!("override: {file} is in force, {}", current.describe()),
        }
    }
}
